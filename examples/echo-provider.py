#!/usr/bin/env python3
"""The smallest `exec` provider. It answers with the prompt, else the var `user_input`, else all the vars."""

import json
import sys

request = json.load(sys.stdin)
variables = request["vars"]
print(json.dumps({"output": request.get("prompt", variables.get("user_input", variables))}))
