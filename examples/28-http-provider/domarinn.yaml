# yaml-language-server: $schema=../../schema/config.schema.json
#
# A service of your own, over HTTP.
#
# Set SUPPORT_API_URL and SUPPORT_API_TOKEN. The service is taken to answer {"data": {"text": "..."}}.
#
#   $ domarinn run examples/28-http-provider

version: 1
project: examples
suite: http-provider

providers:
  - id: support-api
    type: http
    url: "${env:SUPPORT_API_URL:-http://localhost:8000/ask}"
    method: POST
    headers:
      authorization: "Bearer {{ env.SUPPORT_API_TOKEN }}"
    # Each leaf is rendered before the JSON is encoded, so quotes in a var are safe.
    body:
      question: "{{ question }}"
      language: "{{ language }}"
    # Sees response.status, .headers, .text and .json. Without it, the whole body is the answer.
    output_expr: response.json.data.text

defaults:
  vars: {language: en}

tests:
  - id: orders/status
    vars: {question: 'Is my "gravel" order 5180 on its way?'}
    assert:
      - {type: icontains, value: dispatched}
      - {type: icontains-any, values: [Monday, Friday]}
