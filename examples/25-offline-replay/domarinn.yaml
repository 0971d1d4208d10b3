# yaml-language-server: $schema=../../schema/config.schema.json
#
# Recording answers on one machine and replaying them on another, with no key and no network.
#
# Needs OPENAI_API_KEY.
# The exported file is sorted text, fit to commit. A second cache folder stands in for the other machine.
#
#   $ domarinn run examples/25-offline-replay
#   $ domarinn cache export build/answers.jsonl examples/25-offline-replay --run latest
#   $ domarinn cache import build/answers.jsonl examples/25-offline-replay --cache-dir build/offline
#   $ OPENAI_API_KEY= domarinn run examples/25-offline-replay --cache-only --cache-dir build/offline

version: 1
project: examples
suite: offline-replay

providers:
  - id: gpt
    type: openai
    model: "${env:OPENAI_MODEL:-gpt-5.4-mini}"
    base_url: "${env:OPENAI_BASE_URL:-https://api.openai.com/v1}"

prompts:
  - id: support
    messages:
      - role: system
        content: You answer for a bicycle shop. Returns and refunds close after 21 days. Quote that period in digits.
      - role: user
        content: "{{ question }}"

tests:
  - id: replay/return-window
    vars: {question: "How long may I keep a helmet before returning it?"}
    assert:
      - {type: contains, value: 21 days}
