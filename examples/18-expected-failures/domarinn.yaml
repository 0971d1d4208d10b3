# yaml-language-server: $schema=../../schema/config.schema.json
#
# `expect_fail`, to keep a known fault in the suite without a red run.
#
# The case is `xfail` while the fault lasts. Once it passes it is `xpass`, which is red until the mark is removed.
#
#   $ domarinn run examples/18-expected-failures

version: 1
project: examples
suite: expected-failures

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: units/metric
    vars: {answer: "The rim is 622 mm across."}
    assert:
      - {type: contains, value: mm}
  - id: units/imperial
    expect_fail: sizes are not converted yet
    vars: {answer: "The rim is 622 mm across."}
    assert:
      - {type: contains, value: inches}
