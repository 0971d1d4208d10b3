# yaml-language-server: $schema=../../schema/config.schema.json
#
# Sharing settings between tests with `defaults`, and between suites with `extends` and `imports`.
#
# The base comes first, then each import, then this file. Maps merge by key and a later list replaces an earlier
# one, except that `assert` lists add up. So each test here has three assertions.
#
#   $ domarinn run examples/17-defaults-and-composition

version: 1
project: examples
suite: defaults-and-composition

extends: file://base.yaml
imports:
  - file://tone.yaml

defaults:
  vars: {branch: harbour}

tests:
  - id: sign-off/default-branch
    assert:
      - {type: contains, value: harbour}
  - id: sign-off/own-branch
    vars: {branch: station}
    assert:
      - {type: contains, value: station}
