# yaml-language-server: $schema=../../schema/config.schema.json
#
# Splitting a run between machines, and joining the parts.
#
# `merge` gates as `run` does, and refuses to go on if a shard is missing.
#
#   $ domarinn run examples/52-shards --shard 1/2 --out build/shard-1.json
#   $ domarinn run examples/52-shards --shard 2/2 --out build/shard-2.json
#   $ domarinn merge build/shard-1.json build/shard-2.json --out build/merged.json

version: 1
project: examples
suite: shards

providers:
  - id: echo
    type: echo

prompts:
  - id: label
    template: "Tyre, {{ width }} mm"

tests:
  - id: label
    matrix:
      width: [25, 28, 32, 40, 47, 55]
    assert:
      - {type: numeric, value: !expr width}
