# yaml-language-server: $schema=../../schema/config.schema.json
#
# A program that stays alive between cases, for one that is slow to start.
#
# It reads a request from each line of stdin, and prints each reply on one line. If it dies, only that case is lost.
#
#   $ domarinn run examples/48-persistent-programs

version: 1
project: examples
suite: persistent-programs

providers:
  - id: sizes
    type: exec
    command: [python3, worker.py]
    persistent: true

tests:
  - id: frame
    matrix:
      height: [160, 175, 190]
    assert:
      - {type: jinja, value: "48 <= output_json.frame_cm <= 62"}
