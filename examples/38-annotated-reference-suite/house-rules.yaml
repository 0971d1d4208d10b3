# `assert` lists add up, so a suite that imports this cannot lose the rule by setting its own.
defaults:
  assert:
    - {type: not-icontains, value: language model}
