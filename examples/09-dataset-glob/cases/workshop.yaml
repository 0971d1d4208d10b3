- id: workshop/books-a-slot
  vars:
    user_input: Bring the bike in on Saturday at 10:30.
  assert:
    - {type: regex, value: '\d\d:\d\d'}
