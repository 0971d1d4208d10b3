# yaml-language-server: $schema=../../schema/config.schema.json
#
# `data:`, to run one test over each row of a log or a benchmark, used as it comes.
#
# Every field is a var. Nothing in a row is rendered, so the braces in the last one are safe.
#
#   $ domarinn run examples/12-data-tables

version: 1
project: examples
suite: data-tables

providers:
  - id: logged
    type: echo

# The log already holds the answers, and `echo` hands them to the assertions.
prompts:
  - id: reply
    template: "{{ reply }}"

tests:
  - data: file://tickets.jsonl
    id: "ticket/{{ number }}"
    assert:
      - type: icontains
        value: !expr part
