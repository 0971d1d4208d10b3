# yaml-language-server: $schema=../../schema/config.schema.json
#
# Tests kept in files of their own, found by a glob.
#
# A new file under cases/ joins the next run. YAML, JSON, JSON Lines, CSV and TSV are told apart by their
# extensions. A glob that finds nothing is an error.
#
#   $ domarinn run examples/09-dataset-glob

version: 1
project: examples
suite: dataset-glob

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

# These reach the tests of every file.
defaults:
  assert:
    - {type: length, min: 1, max: 200}

tests:
  - file://cases/*.yaml
