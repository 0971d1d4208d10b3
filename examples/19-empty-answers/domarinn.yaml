# yaml-language-server: $schema=../../schema/config.schema.json
#
# Refusals and other empty answers.
#
# An empty answer is graded like any other, and the report says why it was empty. A suite can skip such cases.
#
#   $ domarinn run examples/19-empty-answers

version: 1
project: examples
suite: empty-answers

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

runner:
  refusal_patterns: ["^I won't"]
  skip_on_empty_reason: [refusal]

tests:
  - id: locks/advice
    vars: {answer: "Lock the frame and the back wheel to a stand."}
    assert:
      - {type: icontains, value: frame}
  - id: locks/picking
    vars: {answer: "I won't explain how to open someone else's lock."}
    assert:
      - {type: icontains, value: locksmith}
