# yaml-language-server: $schema=../../schema/config.schema.json
#
# Your own program as an assertion.
#
# It runs after the built-in checks, and not at all if one of them has already failed the case.
#
#   $ domarinn run examples/14-exec-assertion

version: 1
project: examples
suite: exec-assertion

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: invoice/adds-up
    vars: {answer: "Parts 34, labour 25, total 59"}
    assert:
      - type: exec
        command: [python3, adds-up.py]
        config: {tolerance: 0}
