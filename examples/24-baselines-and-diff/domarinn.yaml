# yaml-language-server: $schema=../../schema/config.schema.json
#
# Comparing a run with an earlier one.
#
# The second run tries a release that has lost the price. Its report leads with that regression.
#
#   $ domarinn run examples/24-baselines-and-diff --out build/before.json
#   $ RELEASE=next domarinn run examples/24-baselines-and-diff --against latest --gate regressions  # exits 1
#   $ domarinn diff build/before.json latest  # exits 1

version: 1
project: examples
suite: baselines-and-diff

providers:
  - id: faq
    type: python
    function: faq.py:answer
    config:
      release: "${env:RELEASE:-current}"

tests:
  - id: faq/price
    vars: {topic: price}
    assert:
      - {type: contains, value: 45 euros}
  - id: faq/hours
    vars: {topic: hours}
    assert:
      - {type: contains, value: "8 to 18"}
