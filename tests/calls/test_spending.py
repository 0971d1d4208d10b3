"""Knowing what a run will cost, and stopping it at a cap."""

import json

import pytest

from scripted import APP, DOLLAR_A_CALL, answering, asks, calls, says, script
from stubs import openai_reply

TESTS = [asks(f"good {n}") for n in range(6)]
RUBRIC = {"type": "llm-rubric", "value": "polite"}


def judge_of(stub, **keys):
    return {"provider": {name: value for name, value in stub.provider(**keys).items() if name != "id"}}


def approve(request):
    return openai_reply(json.dumps({"reasoning": "fine", "pass": True, "score": 1}))


def test_a_dry_run_counts_what_is_left_to_pay_for(project, serve):
    stub = serve()
    project.suite(providers=[stub.provider(pricing=DOLLAR_A_CALL)], tests=TESTS)
    cold = project.run("--dry-run").json
    assert (cold["cases"], cold["cached"], stub.requests) == (6, 0, [])
    assert not (project.path / ".domarinn").exists()
    project.run("--limit", 3)
    warm = project.run("--dry-run").json
    assert (warm["cached"], warm["calls"], len(stub.requests)) == (3, {"provider": 3}, 3)
    assert warm["estimated_cost_usd"] == pytest.approx(cold["estimated_cost_usd"] / 2) and cold["estimated_cost_usd"]


def test_a_dry_run_needs_no_key_starts_no_program_and_names_what_has_no_rate(project, serve):
    stub = serve()
    keyed = {"id": "model", "type": "openai", "model": "m", "base_url": stub.url}
    script(project, [asks("a", checks=[says(True), RUBRIC])], providers=[APP, keyed], grader=judge_of(stub))
    result = project.cli("run", "--dry-run")
    assert (result.code, stub.requests, calls(project), calls(project, "checks.log")) == (0, [], [], [])
    assert all(part in result.stdout for part in ("2 cases", "2 grader", "no rate", '"model"')), result


def test_a_dry_run_finds_a_render_error(project):
    project.suite(tests=[{"id": "lacking"}])
    result = project.run("--dry-run")
    assert result.code == 2 and "lacking" in result.stderr


def test_the_cap_stops_the_run_and_resume_finishes_it(project, serve):
    stub = serve()
    project.suite(providers=[stub.provider(pricing=DOLLAR_A_CALL)], tests=TESTS)
    capped = project.run("--max-cost", 2, "-j", 1, "--min-pass-rate", 0)
    assert (capped.code, len(stub.requests), capped.json["complete"]) == (3, 2, False)
    assert [case["status"] for case in capped.cases] == ["pass"] * 2 and "--resume" in capped.stderr
    finished = project.run("--resume", "latest", "--max-cost", 4, "-j", 1)
    assert (finished.code, len(stub.requests), finished.json["complete"]) == (0, 6, True)
    assert project.run("--max-cost", 0).code == 0  # a replay spends nothing


def test_only_calls_in_flight_can_pass_the_cap(project, serve):
    stub = serve()
    project.suite(providers=[stub.provider(pricing=DOLLAR_A_CALL)], tests=[asks(f"good {n}") for n in range(200)])
    assert project.run("--max-cost", 5, "-j", 4).code == 3
    assert 5 <= len(stub.requests) <= 4 + 4


@pytest.mark.parametrize("respond", [approve, lambda request: openai_reply("no verdict")])
def test_every_attempt_at_grading_counts(project, serve, respond):
    stub = serve(respond)
    project.suite(tests=[asks(str(n), checks=[RUBRIC]) for n in range(5)], grader=judge_of(stub, pricing=DOLLAR_A_CALL))
    result = project.run("--max-cost", 2, "-j", 1)
    assert (result.code, len(stub.requests), result.json["summary"]["grader_cost_usd"]) == (3, 2, 2)


def test_the_cap_buys_finished_cases_not_ungraded_answers(project, serve):
    model, judge = serve(), serve(approve)
    project.suite(
        providers=[model.provider(pricing=DOLLAR_A_CALL)],
        tests=[asks(str(n), checks=[RUBRIC]) for n in range(100)],
        grader=judge_of(judge, pricing=DOLLAR_A_CALL),
    )
    assert project.run("--max-cost", 20, "-j", 1).json["summary"]["passed"] >= 8


def test_what_a_program_reports_counts(project):
    answering(project, {name: {"output": "good", "cost_usd": 0.6} for name in "abcd"})
    assert (project.run("--max-cost", 1).code, calls(project)) == (3, ["a", "b"])


def test_a_model_with_no_rate_is_refused_in_any_role(project, serve):
    stub = serve()
    suites = [
        {"providers": [stub.provider()], "tests": TESTS},
        {"providers": [{**APP, "fallback": ["model"]}, stub.provider(fallback_only=True)], "tests": TESTS},
        {"grader": judge_of(stub), "tests": [asks("a", checks=[RUBRIC])]},
    ]
    for keys in suites:
        script(project, **keys)
        result = project.run("--max-cost", 1)
        assert (result.code, stub.requests, calls(project)) == (2, [], []) and "pricing" in result.stderr


@pytest.mark.parametrize("usage", [None, (0, 0)], ids=str)
def test_a_model_that_reports_no_usage_cannot_spend_unseen(project, serve, usage):
    stub = serve(lambda request: openai_reply("good", usage=usage))
    project.suite(providers=[stub.provider(pricing=DOLLAR_A_CALL)], tests=TESTS)
    assert (project.run("--max-cost", 100, "-j", 1).code, len(stub.requests)) == (3, 1)


def test_a_provider_that_reports_no_cost_is_named_as_outside_the_cap(project):
    answering(project, {"a": "good", "b": "good"})
    complaints = project.run("--max-cost", 1).stderr
    assert "--max-cost" in complaints and '"app"' in complaints
