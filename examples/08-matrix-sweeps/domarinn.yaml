# yaml-language-server: $schema=../../schema/config.schema.json
#
# One test, run for every combination of some vars.
#
# The ids are made from the values, so they are the same in every run, and runs can be compared.
#
#   $ domarinn list tests examples/08-matrix-sweeps
#   $ domarinn run examples/08-matrix-sweeps

version: 1
project: examples
suite: matrix-sweeps

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

tests:
  # Four cases, from greet[style=terse,temperature=0] to greet[style=warm,temperature=1].
  - id: greet
    matrix:
      style: [terse, warm]
      temperature: [0, 1]
    assert:
      - type: jinja
        value: output_json.style == style and output_json.temperature == temperature

  # Three cases, named by `matrix_id`.
  - id: locale
    matrix_id: "sweep-{{ lang }}"
    matrix:
      lang: [en, fr, de]
    assert:
      - type: jinja
        value: output_json.lang == lang
