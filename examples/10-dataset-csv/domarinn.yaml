# yaml-language-server: $schema=../../schema/config.schema.json
#
# Tests from a spreadsheet, one to a row.
#
# These columns mean something: id, description, tags, threshold, cache_salt, expect_fail, __assert (assertions as
# JSON) and __history. Any other column is a var.
#
#   $ domarinn run examples/10-dataset-csv

version: 1
project: examples
suite: dataset-csv

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

tests:
  - file://cases.csv
