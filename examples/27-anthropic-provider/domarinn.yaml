# yaml-language-server: $schema=../../schema/config.schema.json
#
# Anthropic's Messages API, with your own prices.
#
# Needs ANTHROPIC_API_KEY.
#
#   $ domarinn run examples/27-anthropic-provider

version: 1
project: examples
suite: anthropic-provider

providers:
  - id: claude
    type: anthropic
    model: claude-sonnet-5-6
    base_url: "${env:ANTHROPIC_BASE_URL:-https://api.anthropic.com}"
    api_key_env: ANTHROPIC_API_KEY
    params:
      max_tokens: 1024
    # US dollars for a million tokens, laid over the built-in rates: here, a discount of a tenth. Cost is worked out
    # on every run, so a new price also applies to cached answers.
    pricing:
      input_per_mtok: 1.80
      output_per_mtok: 9.00

prompts:
  - id: support
    messages:
      - role: system
        content: You answer for a bicycle shop. Returns and refunds close after 21 days. Quote that period in digits.
      - role: user
        content: "{{ question }}"

tests:
  - id: policy/return-window
    vars: {question: "I bought these pedals five weeks ago. Can I return them?"}
    assert:
      - {type: contains, value: 21 days}
      # For a model with no known price, a cost budget is an error, not a pass.
      - {type: cost, max: 0.02}
      - {type: tokens, max: 1500}
