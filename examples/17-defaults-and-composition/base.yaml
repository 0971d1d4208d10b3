version: 1

providers:
  - id: echo
    type: echo

prompts:
  - id: sign-off
    template: "See you soon at our {{ branch }} shop."

defaults:
  assert:
    - {type: length, max: 120}
