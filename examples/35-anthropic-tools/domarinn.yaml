# yaml-language-server: $schema=../../schema/config.schema.json
#
# Tool calls from a real model.
#
# Needs ANTHROPIC_API_KEY. `tools` and `tool-call` are as in example 15: each vendor gets them in its own shape.
#
#   $ domarinn run examples/35-anthropic-tools

version: 1
project: examples
suite: anthropic-tools

providers:
  - id: claude
    type: anthropic
    model: claude-sonnet-5-6
    base_url: "${env:ANTHROPIC_BASE_URL:-https://api.anthropic.com}"

tools:
  - name: find_order
    description: Read the state of an order.
    input_schema:
      type: object
      required: [number]
      properties:
        number: {type: integer}

prompts:
  - id: ask
    template: "{{ question }}"

tests:
  - id: agent/looks-up-order
    vars: {question: "Has order 5180 left the warehouse?"}
    assert:
      # The call may have more arguments than these.
      - {type: tool-call, name: find_order, args: {number: 5180}}
