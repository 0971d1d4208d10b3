- id: refunds/approved
  tags: [billing]
  vars:
    user_input: The saddle came back unused, so 58 euros are on their way to your card.
  assert:
    - {type: contains, value: 58 euros}

- id: refunds/declined-with-reason
  tags: [billing]
  vars:
    user_input: These tyres have been ridden, so we cannot take them back.
  assert:
    - {type: icontains, value: ridden}
    - {type: not-icontains, value: euros}
