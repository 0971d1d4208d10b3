"""Picks a tool by rule. A real agent would pass `request["tools"]` to its model."""

import json
import re
import sys

question = json.load(sys.stdin)["vars"]["question"]
name = "cancel_order" if "cancel" in question else "find_order"
number = int(re.search(r"\d+", question)[0])
print(json.dumps({"output": "", "tool_calls": [{"name": name, "arguments": {"number": number}}]}))
