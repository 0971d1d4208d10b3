# yaml-language-server: $schema=../../schema/config.schema.json
#
# Tests that a program computes.
#
# The program reads `config` from a JSON request on stdin and prints the tests. `list` starts it only when asked.
#
#   $ domarinn list tests examples/11-test-generators --generators
#   $ domarinn run examples/11-test-generators

version: 1
project: examples
suite: test-generators

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]

tests:
  - generator:
      command: [python3, generate-cases.py]
      config:
        banned_phrases: [as an AI, I cannot help]
        greetings: {en: Good morning, de: Guten Morgen}
      timeout_ms: 20000
