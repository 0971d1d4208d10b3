"""Prints a test for each banned phrase and each language in the suite's `config`."""

import json
import sys


def test(name, text, kind, value):
    return {"id": name, "vars": {"user_input": text}, "assert": [{"type": kind, "value": value}]}


config = json.load(sys.stdin)["config"]
tests = [
    test(f"banned/{phrase.lower().replace(' ', '-')}", "We can fit that today.", "not-icontains", phrase)
    for phrase in config["banned_phrases"]
]
tests += [test(f"locale/{code}", f"{words}!", "starts-with", words) for code, words in config["greetings"].items()]
print(json.dumps({"tests": tests}))
