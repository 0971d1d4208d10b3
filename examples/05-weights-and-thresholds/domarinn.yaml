# yaml-language-server: $schema=../../schema/config.schema.json
#
# Partial credit, with weights and a threshold.
#
# One failed assertion fails a test, unless the test has a `threshold`. Then it passes when the weighted mean of
# its assertions reaches that number.
#
#   $ domarinn run examples/05-weights-and-thresholds

version: 1
project: examples
suite: weights-and-thresholds

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  # The fact is right and the courtesy is missing: 3 of 4 points.
  - id: score/fact-outweighs-courtesy
    threshold: 0.7
    vars: {answer: "Inflate that tyre to 4 bar."}
    assert:
      - {type: contains, value: 4 bar, weight: 3}
      - {type: icontains, value: thank you}
