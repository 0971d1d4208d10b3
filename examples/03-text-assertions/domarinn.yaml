# yaml-language-server: $schema=../../schema/config.schema.json
#
# Checks on the text of an answer, which cost nothing to run.
#
# `not-` in front of any type inverts it. A blank answer never passes an inverted check.
#
#   $ domarinn run examples/03-text-assertions

version: 1
project: examples
suite: text-assertions

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: text/substrings
    vars: {answer: "Your Wheel is ready for collection."}
    assert:
      - {type: contains, value: ready}
      - {type: icontains, value: wheel}
      - {type: icontains-any, values: [collection, pick-up]}
      - {type: not-icontains, value: sorry}
  - id: text/shape
    vars: {answer: "Ticket WS-2207 is open"}
    assert:
      - {type: starts-with, value: Ticket}
      - {type: regex, value: 'WS-\d{4}\b'}
      - {type: length, min: 10, max: 80}
  - id: text/exact
    vars: {answer: in stock}
    assert:
      - {type: equals, value: in stock}
