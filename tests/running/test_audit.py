"""Finding the tests that accept an answer that is plainly wrong."""

import json

from scripted import GOOD, asks, calls, says, script
from stubs import openai_reply

FORBIDS = {"type": "not-contains", "value": "secret"}
QUICK = {"type": "latency", "max": 100}
RUBRIC = {"type": "llm-rubric", "value": "polite"}
SPOKEN = ["unrelated", "refusal", "echo"]
FINDINGS = {
    "sound": ([GOOD], {}, "sound", []),
    "in the prompt": ([{"type": "contains", "value": "prompt"}], {}, "sound", ["echo"]),
    "bare": ([], {}, "vacuous", ["nothing", *SPOKEN]),
    "any text": ([{"type": "regex", "value": "."}], {}, "vacuous", SPOKEN),
    "budget": ([QUICK], {}, "vacuous", ["nothing", *SPOKEN]),
    "outweighed": ([GOOD, {"type": "length", "min": 1}], {"threshold": 0.5}, "vacuous", SPOKEN),
    "forbids": ([FORBIDS], {}, "weak", SPOKEN),
    "forbids, but a budget outweighs it": ([FORBIDS, QUICK], {"threshold": 0.5}, "vacuous", ["nothing", *SPOKEN]),
    "forbids, but needs no score": ([FORBIDS], {"threshold": 0}, "vacuous", ["nothing", *SPOKEN]),
    "forbids, with a budget": ([FORBIDS, QUICK], {}, "weak", SPOKEN),
    "forbids, and outweighs a budget": ([FORBIDS, QUICK], {"threshold": 0.6}, "weak", SPOKEN),
    "forbids, and requires it": ([{**FORBIDS, "required": True}, QUICK], {"threshold": 0.5}, "weak", SPOKEN),
    "forbids and demands": ([FORBIDS, GOOD], {}, "sound", []),
    "checked": ([says(True)], {}, "not audited", []),
}


def findings(result):
    return {finding["test_id"]: (finding["verdict"], finding["accepts"]) for finding in result.json}


def write_suite(project):
    script(project, [asks(name, checks=checks, **keys) for name, (checks, keys, _, _) in FINDINGS.items()])


def test_each_test_is_listed_with_the_decoys_it_accepts(project):
    write_suite(project)
    result = project.cli("audit", "--json")
    assert (result.code, findings(result)) == (1, {name: row[2:] for name, row in FINDINGS.items()})
    assert (calls(project), calls(project, "checks.log")) == ([], [])


def test_weak_and_unaudited_tests_are_listed_and_do_not_fail(project):
    write_suite(project)
    result = project.cli("audit", "--filter", "sound", "--filter", "forbids", "--filter", "checked")
    assert result.code == 0 and all(word in result.stdout for word in ("WEAK", "NOT AUDITED", "--graded"))


def test_graded_shows_up_a_rubric_that_passes_anything(project, serve):
    model, judge = serve(), serve(lambda _: openai_reply(json.dumps({"reasoning": "yes", "pass": True, "score": 1})))
    grader = {"provider": {name: value for name, value in judge.provider().items() if name != "id"}}
    tests = [asks("lax", checks=[RUBRIC]), asks("covered", checks=[GOOD, RUBRIC]), asks("strict", checks=[says(False)])]
    script(
        project, tests, providers=[{"id": "m", "type": "openai", "model": "m", "base_url": model.url}], grader=grader
    )
    assert (project.cli("audit").code, judge.requests) == (2, [])  # nothing was audited
    result = project.cli("audit", "--graded", "--json")
    assert (result.code, [finding["verdict"] for finding in result.json]) == (1, ["vacuous", "sound", "sound"])
    assert "passes anything" in result.json[1]["note"] and not model.requests
    judge.respond = lambda _: openai_reply("no verdict")
    assert project.cli("audit", "--graded", "--cache-dir", "fresh").code == 3


def test_an_audit_that_cannot_be_made_is_not_green(project):
    for tests in ([], [{"id": "no var", "assert": [GOOD]}]):
        project.suite(tests=tests)
        assert project.cli("audit").code == 2
