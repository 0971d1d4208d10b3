# yaml-language-server: $schema=../../schema/config.schema.json
#
# Checks on answers that are JSON, or that hold some.
#
#   $ domarinn run examples/04-json-answers

version: 1
project: examples
suite: json-answers

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: json/whole-answer
    vars: {answer: '{"part": "cassette", "stock": 4}'}
    assert:
      - type: is-json
        schema: !file part.schema.json
      # Any Jinja expression. `output_json` is the parsed answer.
      - type: jinja
        value: output_json.stock > 0
  - id: json/inside-prose
    vars: {answer: 'I found {"part": "saddle", "stock": 0} in the catalogue.'}
    assert:
      - type: contains-json
        schema: !file part.schema.json
      - type: not-is-json
