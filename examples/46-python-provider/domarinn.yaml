# yaml-language-server: $schema=../../schema/config.schema.json
#
# A Python function as the system under test.
#
# The file is imported once, in a child process, however many cases there are. Set `python` on the provider to use
# your application's own interpreter, which needs nothing of domarinn's.
#
#   $ domarinn run examples/46-python-provider

version: 1
project: examples
suite: python-provider

providers:
  - id: gears
    type: python
    function: app.py:answer
    config: {decimals: 1}

tests:
  - id: ratio/climbing
    vars: {front: 34, rear: 34}
    assert:
      - {type: contains, value: "1.0"}
  - id: ratio/sprinting
    vars: {front: 50, rear: 11}
    assert:
      - {type: contains, value: "4.5"}
