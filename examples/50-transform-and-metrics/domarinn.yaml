# yaml-language-server: $schema=../../schema/config.schema.json
#
# Checking one part of an answer, and averaging scores by name.
#
# `transform` is an expression whose result is checked in place of the answer. The report has a row for each `metric`.
#
#   $ domarinn run examples/50-transform-and-metrics

version: 1
project: examples
suite: transform-and-metrics

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

defaults:
  assert:
    - {type: equals, transform: output_json.queue, value: !expr queue, metric: routing}
    - {type: length, transform: output_json.summary, max: 30, metric: brevity}

tests:
  - id: triage/repair
    vars: {answer: '{"queue": "workshop", "summary": "Bent derailleur hanger"}', queue: workshop}
  - id: triage/invoice
    vars: {answer: '{"queue": "accounts", "summary": "Charged twice"}', queue: accounts}
