# yaml-language-server: $schema=../../schema/config.schema.json
#
# Checks for answers that need only be close: numbers, edit distance and word overlap.
#
#   $ domarinn run examples/51-text-measures

version: 1
project: examples
suite: text-measures

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  # The last number in the text, read past commas and currency signs.
  - id: close/number
    vars: {answer: "With 2 racks, it comes to $1,249.90."}
    assert:
      - {type: numeric, value: 1250, tolerance: 0.5}
  - id: close/spelling
    vars: {answer: derailer}
    assert:
      - {type: levenshtein, value: derailleur, max: 2}
  # token-f1 counts shared words, and rouge-l also minds their order.
  - id: close/wording
    vars: {answer: "Oil the chain once every month"}
    assert:
      - {type: token-f1, value: Every month oil the chain, threshold: 0.8}
      - {type: rouge-l, value: Oil the chain every month, threshold: 0.8}
  - id: lists/all-and-any
    vars: {answer: "Check Brakes, Tyres and Lights before you ride."}
    assert:
      - {type: icontains-all, values: [brakes, tyres, lights]}
      - {type: contains-any, values: [ride, set off]}
      - {type: ends-with, value: "."}
