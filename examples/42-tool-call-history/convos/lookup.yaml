- role: user
  content: My rack, order 6044, is late.
- role: assistant
  tool_calls:
    - {id: rack, name: find_order, arguments: {number: 6044}}
- role: tool
  tool_call_id: rack
  content: '{"state": "back-ordered", "weeks": 2}'
- role: assistant
  content: The maker needs two more weeks.
