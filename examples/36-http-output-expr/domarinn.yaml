# yaml-language-server: $schema=../../schema/config.schema.json
#
# Two parts of one HTTP reply, each graded by itself.
#
# Set ORDERS_API_URL. `output_expr` may give a number, a list or a map, which text assertions read as JSON.
#
#   $ domarinn run examples/36-http-output-expr

version: 1
project: examples
suite: http-output-expr

providers:
  - &service
    id: orders-reply
    type: http
    url: "${env:ORDERS_API_URL:-http://localhost:8000/ask}"
    body: {question: "{{ question }}"}
    output_expr: response.json.data.text
  - <<: *service
    id: orders-confidence
    output_expr: response.json.data.confidence

defaults:
  vars: {question: "Is order 5180 on its way?"}

tests:
  - id: orders/reply-text
    only_providers: [orders-reply]
    assert:
      - {type: icontains, value: dispatched}
  - id: orders/confidence-score
    only_providers: [orders-confidence]
    assert:
      - {type: numeric, value: 0.9, tolerance: 0.1}
