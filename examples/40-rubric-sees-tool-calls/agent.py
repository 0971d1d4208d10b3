"""Answers in words, and reports the call that the answer rests on."""

import json
import re
import sys

number = int(re.search(r"\d+", json.load(sys.stdin)["vars"]["question"])[0])
call = {"name": "find_order", "arguments": {"number": number}}
print(json.dumps({"output": f"Order {number} arrives on Friday.", "tool_calls": [call]}))
