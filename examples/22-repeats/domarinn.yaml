# yaml-language-server: $schema=../../schema/config.schema.json
#
# `--repeat`, to measure how reliably a test passes.
#
# Needs OPENAI_API_KEY.
# Each sample is cached by itself. The report gives pass@k (some sample passed), pass^k (all did) and flaky tests.
#
#   $ domarinn run examples/22-repeats --repeat 4

version: 1
project: examples
suite: repeats

providers:
  - id: gpt
    type: openai
    model: "${env:OPENAI_MODEL:-gpt-5.4-mini}"
    base_url: "${env:OPENAI_BASE_URL:-https://api.openai.com/v1}"

prompts:
  - id: ask
    template: "Answer in one word: {{ question }}"

tests:
  - id: facts/unicycle
    vars: {question: "How many wheels has a unicycle?"}
    assert:
      - {type: icontains-any, values: [one, "1"]}
