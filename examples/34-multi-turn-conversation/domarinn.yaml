# yaml-language-server: $schema=../../schema/config.schema.json
#
# A prompt that is a whole conversation.
#
# The earlier turns are the same for every test, and the last is a template. The provider answers with the
# transcript that it was sent, so the assertions can look at it.
#
#   $ domarinn run examples/34-multi-turn-conversation

version: 1
project: examples
suite: multi-turn-conversation

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

prompts:
  - id: follow-up
    messages:
      - role: system
        content: You answer for a bicycle shop.
      - role: user
        content: Can I bring back a mudguard?
      - role: assistant
        content: Yes, unused parts can come back for 21 days.
      - role: user
        content: "{{ question }}"

defaults:
  assert:
    - {type: contains, value: come back for 21 days}

tests:
  - id: turns/asks-about-electronics
    vars: {question: "What about a GPS computer?"}
    assert:
      - {type: contains, value: GPS computer}
  - id: turns/asks-about-receipts
    vars: {question: "Will a photo of the receipt do?"}
    assert:
      - {type: contains, value: photo of the receipt}
      - {type: not-contains, value: GPS computer}
