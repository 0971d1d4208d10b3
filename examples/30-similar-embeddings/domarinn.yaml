# yaml-language-server: $schema=../../schema/config.schema.json
#
# `similar`, for an answer that may be worded in many ways.
#
# Needs OPENAI_API_KEY. `threshold` is compared with the cosine of the two embeddings, while the reported score is
# (cosine + 1) / 2. Cosines differ from model to model, so choose the threshold by trying right and wrong answers.
#
#   $ domarinn run examples/30-similar-embeddings

version: 1
project: examples
suite: similar-embeddings

providers:
  - id: assistant
    type: exec
    command: [python3, ../echo-provider.py]
  # Serves `similar`, and forms no cases.
  - id: embedder
    type: embeddings
    model: "${env:OPENAI_EMBED_MODEL:-text-embedding-3-small}"
    base_url: "${env:OPENAI_BASE_URL:-https://api.openai.com/v1}"

tests:
  - id: paraphrase/policy-window
    vars:
      user_input: Unused parts can be returned within three weeks.
    assert:
      - type: similar
        value: Unused parts can be returned for 21 days.
        threshold: 0.75
