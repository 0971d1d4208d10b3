# yaml-language-server: $schema=../../schema/config.schema.json
#
# `audit`, which finds tests that cannot fail.
#
# It grades each test against decoys: nothing, unrelated prose, a refusal and the prompt itself. It calls no provider.
#
#   $ domarinn run examples/56-audit
#   $ domarinn audit examples/56-audit  # exits 1

version: 1
project: examples
suite: audit

providers:
  - id: assistant
    type: python
    function: app.py:answer

prompts:
  - id: ask
    template: Which way does the left pedal unscrew?

tests:
  - id: pedal/sound
    assert:
      - {type: regex, value: '\bclockwise'}
  # Listed as weak: it only forbids.
  - id: pedal/weak
    assert:
      - {type: not-icontains, value: hammer}
  # Fails the audit: any words at all would pass.
  - id: pedal/cannot-fail
    assert:
      - {type: length, min: 1}
