# yaml-language-server: $schema=../../schema/config.schema.json
#
# Vars that take their value from a file.
#
# Paths start at the suite's folder and cannot leave it.
#
#   $ domarinn run examples/07-file-vars

version: 1
project: examples
suite: file-vars

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

tests:
  - id: doc/echo
    vars:
      user_input: !file fixtures/chain-care.txt
    assert:
      - {type: icontains, value: degreaser}

  # A .json or .yaml file is parsed. With no `user_input`, the provider answers with all the vars.
  - id: doc/structured-rubric
    vars:
      rubric: {$file: fixtures/rubric.json}
    assert:
      - {type: jinja, value: "output_json.rubric.steps[0] == 'clean'"}

  # The same file as text, spaces and all.
  - id: doc/raw-json-text
    vars:
      user_input: {$file: fixtures/rubric.json, parse: false}
    assert:
      - {type: contains, value: '"steps": ["clean", "dry", "oil"]'}

  # A file's content is a template unless it is marked raw. Mark every file that someone else wrote.
  - id: adversarial/ssti-fixture
    tags: [adversarial]
    vars:
      user_input: {$file: fixtures/probe.txt, raw: true}
    assert:
      - {type: contains, value: "{{ 12 * 12 }}"}
      - {type: not-contains, value: "144"}
