# yaml-language-server: $schema=../../schema/config.schema.json
#
# Running part of a suite, and keeping a test to some providers.
#
#   $ domarinn run examples/16-tags-and-filters
#   $ domarinn run examples/16-tags-and-filters --tag smoke
#   $ domarinn run examples/16-tags-and-filters --filter 'hours/*' --provider kiosk

version: 1
project: examples
suite: tags-and-filters

providers:
  - {id: web, type: echo}
  - {id: kiosk, type: echo}

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: hours/weekdays
    tags: [smoke]
    vars: {answer: "We open at 8 on weekdays."}
    assert:
      - {type: contains, value: at 8}
  - id: links/booking-page
    only_providers: [web]
    vars: {answer: "Book at https://example.com/workshop"}
    assert:
      - {type: contains, value: "https://"}
  - id: directions/counter
    skip_providers: [web]
    vars: {answer: "The counter is on your left."}
    assert:
      - {type: contains, value: left}
