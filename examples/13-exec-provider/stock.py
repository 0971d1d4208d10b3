"""Only `output` is required in the reply."""

import json
import os
import sys

SHELF = {"inner tube": 12, "brake pad": 30}

part = json.load(sys.stdin)["vars"]["part"]
answer = f"{os.environ['SHOP_BRANCH']} has {SHELF.get(part, 0)} of: {part}"
print(json.dumps({"output": answer, "usage": {"input_tokens": 6, "output_tokens": 9}}))
