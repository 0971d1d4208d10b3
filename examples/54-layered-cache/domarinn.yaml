# yaml-language-server: $schema=../../schema/config.schema.json
#
# A cache that a team shares, so that each answer is paid for once.
#
# Needs OPENAI_API_KEY, and a results server at DOMARINN_SERVER_URL: `domarinn server --data-dir build/server` starts
# one at http://127.0.0.1:8321. The second run has an empty local cache, as a CI job would, and calls no model.
#
#   $ domarinn run examples/54-layered-cache
#   $ domarinn run examples/54-layered-cache --cache-dir build/another-machine

version: 1
project: examples
suite: layered-cache

providers:
  - id: gpt
    type: openai
    model: "${env:OPENAI_MODEL:-gpt-5.4-mini}"
    base_url: "${env:OPENAI_BASE_URL:-https://api.openai.com/v1}"

cache:
  backend: layered
  # To share through a bucket instead, with credentials from the AWS_* variables:
  # s3: {bucket: eval-cache, region: eu-west-1}

prompts:
  - id: support
    messages:
      - role: system
        content: You answer for a bicycle shop. Returns and refunds close after 21 days. Quote that period in digits.
      - role: user
        content: "{{ question }}"

tests:
  - id: shared/return-window
    vars: {question: "How long do I have to return a lock?"}
    assert:
      - {type: contains, value: 21 days}
