# yaml-language-server: $schema=../../schema/config.schema.json
#
# OpenAI, or any server that speaks its chat completions API.
#
# Needs OPENAI_API_KEY. For a gateway, vLLM or Ollama, also set OPENAI_BASE_URL and OPENAI_MODEL.
#
#   $ domarinn run examples/26-openai-provider

version: 1
project: examples
suite: openai-provider

providers:
  - id: gpt
    type: openai
    # ${env:...} is filled in as the suite loads, and is part of the cache key.
    label: "${env:OPENAI_MODEL:-gpt-5.4-mini}"
    model: "${env:OPENAI_MODEL:-gpt-5.4-mini}"
    base_url: "${env:OPENAI_BASE_URL:-https://api.openai.com/v1}"
    # The name of the variable. Its value is kept out of the cache and the reports.
    api_key_env: OPENAI_API_KEY
    # Sent as written. Some compatible servers read max_tokens instead.
    params:
      max_completion_tokens: 300

prompts:
  - id: geography
    messages:
      - role: system
        content: You plan cycling holidays. Be brief.
      - role: user
        content: "My tour ends in the capital of {{ country }}. Which city is that?"

tests:
  - id: capital/france
    vars: {country: France}
    assert:
      - {type: icontains, value: Paris}
  - id: capital/norway
    vars: {country: Norway}
    assert:
      - {type: icontains, value: Oslo}
