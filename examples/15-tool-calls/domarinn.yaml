# yaml-language-server: $schema=../../schema/config.schema.json
#
# Grading which tool an agent chose, and with what arguments.
#
# Tools are offered to the provider and never run.
#
#   $ domarinn run examples/15-tool-calls

version: 1
project: examples
suite: tool-calls

providers:
  - id: agent
    type: exec
    command: [python3, agent.py]

tools:
  - name: find_order
    description: Read the state of an order.
    input_schema: &order
      type: object
      required: [number]
      properties:
        number: {type: integer}
  - name: cancel_order
    description: Cancel an order for good.
    input_schema: *order

tests:
  - id: agent/reads-without-cancelling
    vars: {question: "Has 5180 left the warehouse?"}
    assert:
      - {type: tool-call, name: find_order, args: {number: 5180}}
      - {type: not-tool-call, name: cancel_order}
  - id: agent/cancels-when-told
    vars: {question: "Please cancel 5181."}
    assert:
      - {type: tool-call, name: cancel_order, schema: *order}
