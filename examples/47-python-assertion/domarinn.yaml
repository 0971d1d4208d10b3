# yaml-language-server: $schema=../../schema/config.schema.json
#
# A Python function as an assertion.
#
#   $ domarinn run examples/47-python-assertion

version: 1
project: examples
suite: python-assertion

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: style/short-sentences
    vars: {answer: "Shift to the smallest cog. Open the lever. Lift the wheel out."}
    assert:
      - type: python
        function: checks.py:short_sentences
        config: {max_words: 8}
