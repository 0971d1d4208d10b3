# yaml-language-server: $schema=../../schema/config.schema.json
#
# Budgets for money, tokens and time.
#
# A cost or token budget with nothing to measure is an error, so this program reports both.
#
#   $ domarinn run examples/31-budgets

version: 1
project: examples
suite: budgets

providers:
  - id: metered
    type: exec
    command: [python3, metered.py]

tests:
  - id: budget/cheap-answer
    vars: {manual: false}
    assert:
      - {type: contains, value: 5 Nm}
      - {type: cost, max: 0.002}
      - {type: tokens, max: 100}
      # Always a live call, since a replay has no latency. Leave room for a busy CI machine.
      - {type: latency, max: 20000}

  # 330 tokens are exchanged, and 1,800 more are written to the vendor's prompt cache.
  - id: budget/cache-writes-are-billable
    vars: {manual: true}
    assert:
      - {type: tokens, max: 400}
      - {type: tokens, max: 2200, count: billable}
