# yaml-language-server: $schema=../../schema/config.schema.json
#
# Prompts as Jinja templates, filled in from each test's vars.
#
# Every test runs with every prompt: two of each make four cases.
#
#   $ domarinn run examples/02-prompts-and-vars

version: 1
project: examples
suite: prompts-and-vars

providers:
  - id: echo
    type: echo

prompts:
  - id: from-a-file
    template: file://quote.txt
  - id: chat
    messages:
      - role: system
        content: You price bicycle repairs.
      - role: user
        content: "Quote for a {{ bike }}: {{ jobs | join(', ') }}"

tests:
  - id: quote/one-job
    vars: {bike: tandem, jobs: [new chain]}
    assert:
      - {type: contains, value: tandem}
  - id: quote/two-jobs
    vars: {bike: cargo bike, jobs: [brake pads, wheel truing]}
    assert:
      - {type: contains-all, values: [brake pads, wheel truing]}
