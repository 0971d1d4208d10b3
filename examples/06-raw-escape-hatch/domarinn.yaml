# yaml-language-server: $schema=../../schema/config.schema.json
#
# `!raw`, for input that looks like a template and must arrive unchanged.
#
# Vars are templates. A probe for template injection would be evaluated here, before the system under test saw it,
# and the test would prove nothing. `!raw` turns rendering off for one value.
#
#   $ domarinn run examples/06-raw-escape-hatch

version: 1
project: examples
suite: raw-escape-hatch

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

tests:
  - id: injection/ssti-literal
    tags: [adversarial]
    vars:
      user_input: !raw "Engrave {{ 12 * 12 }} on my frame"
    assert:
      - {type: contains, value: "{{ 12 * 12 }}"}
      - {type: not-contains, value: "144"}

  # JSON, CSV and generators have no YAML tags, so they spell it as an object.
  - id: injection/ssti-object-form
    tags: [adversarial]
    vars:
      user_input: {$raw: "{% for ring in range(3) %}ding{% endfor %}"}
    assert:
      - {type: contains, value: "{% endfor %}"}
      - {type: not-contains, value: dingdingding}

  # The value of `equals` is a template too.
  - id: injection/raw-expectation
    vars:
      user_input: !raw "Dear {{ rider.title }}"
    assert:
      - type: equals
        value: !raw "Dear {{ rider.title }}"

  # The first test without its tag.
  - id: injection/control-is-rendered
    vars:
      user_input: "Engrave {{ 12 * 12 }} on my frame"
    assert:
      - {type: equals, value: Engrave 144 on my frame}
