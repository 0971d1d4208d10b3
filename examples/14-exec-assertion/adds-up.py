"""Passes when the last number in the answer is the sum of the others."""

import json
import re
import sys

request = json.load(sys.stdin)
*items, total = map(int, re.findall(r"\d+", request["output"]))
passed = abs(sum(items) - total) <= request["config"]["tolerance"]
print(json.dumps({"pass": passed, "reason": f"the items come to {sum(items)}, and the total is {total}"}))
