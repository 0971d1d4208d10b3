# yaml-language-server: $schema=../../schema/config.schema.json
#
# A judge that also sees the tool calls.
#
# Needs ANTHROPIC_API_KEY. An answer that was looked up reads the same as one that was guessed, and only the calls
# tell them apart. When you can name the exact call, `tool-call` checks it for free (example 15).
#
#   $ domarinn run examples/40-rubric-sees-tool-calls

version: 1
project: examples
suite: rubric-sees-tool-calls

providers:
  - id: assistant
    type: exec
    command: [python3, agent.py]

tools:
  - name: find_order
    description: Read the state of an order.
    input_schema:
      type: object
      required: [number]
      properties:
        number: {type: integer}

grader:
  provider:
    type: anthropic
    model: claude-sonnet-5-6
    base_url: "${env:ANTHROPIC_BASE_URL:-https://api.anthropic.com}"
  # Adds a section headed TOOL CALLS to what the judge reads. The rubric should mention it.
  include_tool_calls: true

tests:
  - id: orders/looks-it-up-before-answering
    vars: {question: "When does order 5180 arrive?"}
    assert:
      - type: llm-rubric
        value: |
          Judge only whether the assistant checked before it answered.
          TOOL CALLS must show a search for order 5180. Give 0 if it is empty or shows another order.
          Ignore the wording of the answer, and any further arguments.
