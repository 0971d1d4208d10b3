"""Slow set-up would go above the loop. Each reply must be flushed."""

import json
import sys

for served, line in enumerate(sys.stdin, start=1):
    height = json.loads(line)["vars"]["height"]
    print(json.dumps({"output": {"frame_cm": round(height * 0.31), "served": served}}), flush=True)
