description: Collection notices

providers:
  - echo

prompts:
  - "Your {{item}} is ready for collection."

defaultTest:
  assert:
    - type: not-icontains
      value: sorry

tests:
  - description: names the bike
    vars:
      item: tandem
    assert:
      - type: contains
        value: "{{item}}"
  - description: names the wheel
    vars:
      item: front wheel
    assert:
      - type: regex
        value: "wheel is ready"
