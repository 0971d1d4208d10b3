# yaml-language-server: $schema=../../schema/config.schema.json
#
# Your own program as the system under test, in any language.
#
# It starts in this folder for each case, reads one JSON request from stdin and prints one JSON reply.
#
#   $ domarinn run examples/13-exec-provider

version: 1
project: examples
suite: exec-provider

providers:
  - id: stock
    type: exec
    command: [python3, stock.py]
    env:
      SHOP_BRANCH: harbour
    timeout_ms: 20000

tests:
  - id: stock/on-the-shelf
    vars: {part: inner tube}
    assert:
      - {type: equals, value: "harbour has 12 of: inner tube"}
  - id: stock/sold-out
    vars: {part: dynamo}
    assert:
      - {type: contains, value: has 0}
