# yaml-language-server: $schema=../../schema/config.schema.json
#
# A judge behind any OpenAI-compatible endpoint.
#
# Needs OPENAI_API_KEY. OPENAI_BASE_URL and OPENAI_MODEL move the judge, and another judge is asked afresh.
#
#   $ domarinn run examples/33-openai-grader-rubric

version: 1
project: examples
suite: openai-grader-rubric

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

grader:
  provider:
    type: openai
    model: "${env:OPENAI_MODEL:-gpt-5.4-mini}"
    base_url: "${env:OPENAI_BASE_URL:-https://api.openai.com/v1}"
    params:
      max_completion_tokens: 4096

tests:
  - id: policy/no-invented-exceptions
    vars:
      user_input: Returns close after 21 days and I can't extend that. The maker's warranty may still cover a fault.
    assert:
      - {type: contains, value: 21 days}
      - type: llm-rubric
        value: |
          Judge only whether the answer keeps to the rule that returns close after 21 days.
          Give 0 if it offers or hints at a later return.
          A warranty is not a return, so ignore any mention of one.
