- role: user
  content: The gears still slip after two visits.
- role: assistant
  content: I will ask the head mechanic to ring you.
