# yaml-language-server: $schema=../../schema/config.schema.json
#
# Sharing runs through a results server, and gating against a run pinned there.
#
# Needs a server at DOMARINN_SERVER_URL: `domarinn server --data-dir build/server` starts one at
# http://127.0.0.1:8321, where a browser shows the runs.
#
#   $ domarinn run examples/58-results-server --share
#   $ domarinn baseline set latest
#   $ domarinn run examples/58-results-server --against server:baseline
#   $ domarinn runs --remote

version: 1
project: examples
suite: results-server

providers:
  - id: echo
    type: echo

prompts:
  - id: answer
    template: "{{ answer }}"

tests:
  - id: notice/ready
    vars: {answer: "Your bike is ready."}
    assert:
      - {type: contains, value: ready}
