# yaml-language-server: $schema=../../schema/config.schema.json
#
# A smoke test of an endpoint that is named only in the environment.
#
# Set DOMARINN_SMOKE_BASE_URL, DOMARINN_SMOKE_MODEL and DOMARINN_SMOKE_API_KEY. The first two have no default, so
# `validate` names the one that is missing.
#
#   $ domarinn validate examples/32-live-endpoint
#   $ domarinn run examples/32-live-endpoint

version: 1
project: examples
suite: live-endpoint

providers:
  - id: endpoint
    type: openai
    base_url: "${env:DOMARINN_SMOKE_BASE_URL}"
    model: "${env:DOMARINN_SMOKE_MODEL}"
    api_key_env: DOMARINN_SMOKE_API_KEY

prompts:
  - id: capital
    template: "Name the capital of {{ country }} in one word."

tests:
  - id: capital/france
    vars: {country: France}
    assert:
      - {type: icontains, value: Paris}
