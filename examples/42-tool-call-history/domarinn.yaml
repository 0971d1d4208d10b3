# yaml-language-server: $schema=../../schema/config.schema.json
#
# Earlier turns that hold tool calls and their results.
#
# This grades what an agent does after a tool has answered. Write the turns once, and each vendor gets them in its
# own shape. The provider here answers with the transcript that it was sent.
#
#   $ domarinn run examples/42-tool-call-history

version: 1
project: examples
suite: tool-call-history

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

tools:
  - name: find_order
    description: Read the state of an order.
    input_schema:
      type: object
      required: [number]
      properties:
        number: {type: integer}

prompts:
  - id: support
    messages:
      - role: system
        content: You answer for a bicycle shop, and look orders up.
      - history
      - role: user
        content: "{{ question }}"

tests:
  - id: tools/replays-a-call
    history:
      - {role: user, content: "Any news of 5180?"}
      - role: assistant
        tool_calls:
          - {id: first, name: find_order, arguments: {number: 5180}}
      - {role: tool, tool_call_id: first, content: '{"state": "dispatched"}'}
    vars: {question: "Must I be at home?"}
    assert:
      - {type: contains-all, values: [find_order, dispatched]}

  # Without ids, results are paired with calls in order.
  - id: tools/parallel-round
    history:
      - {role: user, content: "Any news of 5180 and 5181?"}
      - role: assistant
        content: Checking the two of them.
        tool_calls:
          - {name: find_order, arguments: {number: 5180}}
          - {name: find_order, arguments: {number: 5181}}
      - {role: tool, content: '{"state": "dispatched"}'}
      - {role: tool, content: '{"state": "back-ordered"}'}
    vars: {question: "Can they come together?"}
    assert:
      - {type: contains-all, values: [the two of them, dispatched, back-ordered]}

  # A template gives a string. A plain number stays a number, and so does one from !expr.
  - id: tools/templated-arguments
    history:
      - {role: user, content: "Any news of {{ order }}?"}
      - role: assistant
        tool_calls:
          - name: find_order
            arguments: {number: !expr order, branch: "{{ branch }} shop", limit: 1}
      - {role: tool, content: '{"state": "ready"}'}
    vars: {order: 5182, branch: harbour, question: "Can I fetch it today?"}
    assert:
      - {type: contains, value: '{"branch":"harbour shop","limit":1,"number":5182}'}

  # Thinking is signed by the vendor, so it is never rendered.
  - id: tools/replays-thinking
    history:
      - {role: user, content: "Any news of 5180?"}
      - role: assistant
        content:
          - {type: thinking, thinking: "{{ this }} is left alone.", signature: c2lnbmVk}
          - {type: text, text: One moment.}
        tool_calls:
          - {name: find_order, arguments: {number: 5180}}
      - {role: tool, content: '{"state": "dispatched"}'}
    vars: {question: "Who delivers it?"}
    assert:
      - {type: contains-all, values: ["{{ this }}", c2lnbmVk, One moment.]}

  - id: tools/from-a-file
    history: file://convos/lookup.yaml
    vars: {question: "Can I cancel it instead?"}
    assert:
      - {type: contains, value: "6044"}
      - {type: not-contains, value: "5180"}
