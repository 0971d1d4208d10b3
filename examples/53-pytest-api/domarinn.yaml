# yaml-language-server: $schema=../../schema/config.schema.json
#
# A suite inside pytest, and a run from Python.
#
#   $ python3 -m pytest examples/53-pytest-api/test_suite.py

version: 1
project: examples
suite: pytest-api

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: advice/wet-roads
    vars: {answer: "Brake earlier in the rain."}
    assert:
      - {type: icontains, value: brake}
  - id: advice/night
    vars: {answer: "Use lights at both ends."}
    assert:
      - {type: icontains, value: lights}
