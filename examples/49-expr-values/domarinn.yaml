# yaml-language-server: $schema=../../schema/config.schema.json
#
# `!expr`, for an expected value that comes from the vars and keeps its type.
#
# Substring and regex values are literal text, so `{{ }}` does not work in them, and `!expr` does.
#
#   $ domarinn run examples/49-expr-values

version: 1
project: examples
suite: expr-values

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: expr/text-and-lists
    vars:
      answer: Pack a pump, levers and a spare tube.
      kit: [pump, levers]
      rider: {email: rider@example.com}
    assert:
      - {type: contains-all, values: !expr kit}
      - {type: not-contains, value: !expr rider.email}
  - id: expr/numbers
    vars: {answer: '{"spokes": 64}', per_wheel: 32}
    assert:
      - type: equals
        value: !expr "{'spokes': per_wheel * 2}"
