defaults:
  assert:
    - {type: not-contains, value: "!"}
