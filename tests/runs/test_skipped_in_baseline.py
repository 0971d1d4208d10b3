"""A check that the baseline skipped is a known failure only while the failure that it was skipped for stands."""

import pytest

from scripted import asks

CHECKERS = """
def polite(request): return "fool" not in request["output"]
def honest(request): return "free" not in request["output"]
"""
PRICE, PART = ({"type": "contains", "value": word} for word in ("euros", "chain"))
POLITE, HONEST = ({"type": "python", "function": f"checks.py:{name}"} for name in ("polite", "honest"))


def run(project, answer, *words, **keys):
    project.write("checks.py", CHECKERS)
    project.suite(tests=[asks("t", answer, [PRICE, PART, POLITE, HONEST])], **keys)
    return project.run(*words)


def verdicts(result):
    return "".join(each["status"][0] for each in result.cases[0]["asserts"])


@pytest.mark.parametrize("gate", ["regressions", "significant"])
@pytest.mark.parametrize(
    "before, then, answer, now, code",
    [
        ("chain", "fpss", "chain, 9 euros, fool", "ppfs", 1),
        ("chain, 9 euros, fool", "ppfs", "chain, 9 euros or free", "pppf", 1),
        ("chain", "fpss", "a chain", "fpss", 0),
        ("no", "ffss", "9 euros", "pfss", 0),
        ("chain", "fpss", "chain, 9 euros", "pppp", 0),
    ],
)
def test_a_mended_failure_excuses_no_check_that_was_skipped_for_it(project, gate, before, then, answer, now, code):
    assert verdicts(run(project, before)) == then
    result = run(project, answer, "--against", "latest", "--gate", gate)
    assert (verdicts(result), result.code, result.json["comparison"]["counts"]["regression"]) == (now, code, code)


@pytest.mark.parametrize("gate", ["regressions", "significant"])
@pytest.mark.parametrize("answer, now, code", [("chain, fool", "fpfp", 0), ("fool", "fffp", 1)])
def test_asking_every_check_makes_no_regression_of_an_old_failure(project, gate, answer, now, code):
    assert verdicts(run(project, "chain, fool")) == "fpss"
    result = run(project, answer, "--against", "latest", "--gate", gate, runner={"short_circuit": False})
    assert (verdicts(result), result.code) == (now, code)


def test_diff_calls_it_a_regression(project):
    base, head = (run(project, answer).json["run_id"] for answer in ("chain", "chain, 9 euros, fool"))
    result = project.cli("diff", base, head)
    assert (result.code, "1 regression" in result.stdout) == (1, True), result
