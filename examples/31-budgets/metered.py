"""Reports the tokens and the cost of each answer."""

import json
import sys

if json.load(sys.stdin)["vars"]["manual"]:
    usage, cost = {"input_tokens": 300, "output_tokens": 30, "cache_write_tokens": 1800}, 0.0027
else:
    usage, cost = {"input_tokens": 50, "output_tokens": 10}, 0.0001
print(json.dumps({"output": "Tighten the stem bolts to 5 Nm.", "usage": usage, "cost_usd": cost}))
