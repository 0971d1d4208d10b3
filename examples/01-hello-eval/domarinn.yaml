# yaml-language-server: $schema=../../schema/config.schema.json
#
# One provider, one prompt and one test.
#
# The `echo` provider answers with the prompt, so this needs no key and no network. Change "Hello" in the
# assertion to see a failure, and exit code 1.
#
#   $ domarinn run examples/01-hello-eval

version: 1
project: examples
suite: hello-eval

providers:
  - id: echo
    type: echo

prompts:
  - id: greeting
    template: "Hello, {{ name }}. How can the workshop help?"

tests:
  - id: greets-the-rider
    vars:
      name: rider
    assert:
      - type: contains
        value: Hello, rider
