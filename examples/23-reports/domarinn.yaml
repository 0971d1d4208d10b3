# yaml-language-server: $schema=../../schema/config.schema.json
#
# Several reports from one run, and any of them again later.
#
# `--report` takes the format from the extension. `view` reads the stored run and calls nothing.
#
#   $ domarinn run examples/23-reports --report build/report.html --report build/junit.xml --report build/comment.md
#   $ domarinn view latest --format csv --out build/cases.csv
#   $ domarinn view latest --case repair/puncture
#   $ domarinn ci-summary latest

version: 1
project: examples
suite: reports

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: repair/puncture
    tags: [tyres]
    vars: {answer: "Find the hole, roughen the rubber and press the patch on."}
    assert:
      - {type: icontains, value: patch}
  - id: repair/squeal
    tags: [brakes]
    vars: {answer: "Clean the rotor with alcohol."}
    assert:
      - {type: icontains, value: rotor}
