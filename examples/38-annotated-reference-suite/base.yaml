version: 1

runner:
  timeout_ms: 45000
