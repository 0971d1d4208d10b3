# yaml-language-server: $schema=../../schema/config.schema.json
#
# A provider that is only ever a fallback.
#
# Needs ANTHROPIC_API_KEY. `fallback_only` does in the suite what example 44 does with a flag: `reserve` forms no
# cases, so it costs nothing until it is needed.
#
#   $ domarinn run examples/45-fallback-only

version: 1
project: examples
suite: fallback-only

providers:
  - id: primary
    type: anthropic
    model: claude-sonnet-5-6
    base_url: "${env:CLAUDE_GATEWAY_URL:-https://api.anthropic.com}"
    fallback: [reserve]
  - id: reserve
    type: anthropic
    model: claude-haiku-4-5
    base_url: "${env:CLAUDE_GATEWAY_URL:-https://api.anthropic.com}"
    fallback_only: true

prompts:
  - id: support
    messages:
      - role: system
        content: You answer for a bicycle shop. Returns and refunds close after 21 days. Quote that period in digits.
      - role: user
        content: "{{ question }}"

tests:
  # The stub behind `make examples` has `primary` refuse this one.
  - id: support/refund-eligibility
    vars: {question: "For how long can I get a refund on a chain whip?"}
    assert:
      - {type: contains, value: 21 days}
  - id: support/refund-window
    vars: {question: "For how long can I get a refund on a bottle cage?"}
    assert:
      - {type: contains, value: 21 days}
