"""Fallback chains: when they are walked, and that they never make a case worse."""

import re
import sys

import pytest

from stubs import openai_reply
from vendors import (
    NO_RETRIES,
    asking,
    calls_by_text,
    column,
    judge,
    openai_error,
    scripted,
    strict,
    verdict,
    verdict_reply,
)

REFUSAL, DOWN = openai_reply(None, refusal="No."), openai_error(503)


def reserve(stub, name="reserve", **keys):
    return stub.provider(id=name, fallback_only=True, **keys)


def pair(project, serve, replies, tests=None, **runner):
    """A primary that gives these replies, and a reserve that always answers."""
    primary, backup = serve(scripted(replies)), serve(strict(lambda request: openai_reply("from the reserve")))
    providers = [primary.provider(fallback=["reserve"]), reserve(backup)]
    project.suite(providers=providers, runner={**NO_RETRIES, **runner}, tests=tests or asking([*replies, "fine"]))
    return primary, backup


def test_what_hands_a_case_on(project, serve):
    handed = {
        "refusal": REFUSAL,
        "filtered": openai_reply("", "content_filter"),
        "pattern": openai_reply("I cannot help with that."),
        "down": DOWN,
        "limited": openai_error(429, headers={"retry-after-ms": "1"}),
        "forbidden": openai_error(403),
        "no-answer": "<html>",
    }
    kept = {"bad-request": openai_error(400), "blank": openai_reply(""), "truncated": openai_reply("", "length")}
    primary, backup = pair(project, serve, {**handed, **kept}, refusal_patterns=["(?i)^i cannot"])
    result = project.run()
    expected = {**dict.fromkeys(handed, "reserve"), **dict.fromkeys([*kept, "fine"])}
    assert column(result, "answered_by_provider_id") == expected
    assert {case["cell"]["provider_id"] for case in result.cases} == {"model"}
    assert result.json["summary"]["fallback_cases"] == len(backup.requests) == len(handed)
    assert {request.body for request in backup.requests} < {request.body for request in primary.requests}
    (attempt,) = result.by_id["down"]["fallback_attempts"]
    assert (attempt["provider_id"], attempt["error_class"]) == ("model", "provider_unavailable")
    assert (result.by_id["down"]["output"], result.by_id["down"]["error"]) == ("from the reserve", None)


def test_the_empty_reasons_can_be_chosen(project, serve):
    pair(project, serve, {"refusal": REFUSAL, "blank": openai_reply("")}, fallback_on_empty_reason=["blank"])
    assert column(project.run(), "answered_by_provider_id") == {"refusal": None, "blank": "reserve", "fine": None}


def test_the_chain_is_tried_in_order_and_never_makes_a_case_worse(project, serve):
    primary = serve(scripted({"first": DOWN, "second": DOWN, "refused": REFUSAL, "broken": openai_error(403)}))
    first = serve(scripted({"second": REFUSAL, "refused": DOWN, "broken": DOWN}))
    second = serve(scripted({"refused": openai_error(400), "broken": DOWN}))
    providers = [primary.provider(fallback=["one", "two"]), reserve(second, "two"), reserve(first, "one")]
    project.suite(providers=providers, runner=NO_RETRIES, tests=asking(["first", "second", "refused", "broken"]))
    result = project.run()
    answered_by = {"first": "one", "second": "two", "refused": None, "broken": None}
    assert column(result, "answered_by_provider_id") == answered_by
    assert (result.by_id["refused"]["empty_reason"], result.by_id["refused"]["error"]) == ("refusal", None)
    assert result.by_id["broken"]["error_class"] == "provider_auth"
    assert "first" not in calls_by_text(second)


def test_a_latency_budget_and_a_tests_own_providers_bind_the_chain(project, serve):
    binds = {
        "timed": {"assert": [{"type": "latency", "max": 60_000}]},
        "only": {"only_providers": ["model"]},
        "skip": {"skip_providers": ["reserve"]},
    }
    tests = [{"id": name, "vars": {"q": "down"}, **keys} for name, keys in binds.items()]
    _, backup = pair(project, serve, {"down": DOWN}, tests)
    assert (project.run().statuses, backup.requests) == (dict.fromkeys(binds, "error"), [])


def test_flags_that_turn_the_chain_off(project, serve):
    pair(project, serve, {"down": DOWN})
    assert project.run().code == 0
    for flags, env in ((["--no-fallback"], {}), ([], {"DOMARINN_NO_FALLBACK": "1"}), (["--cache-only"], {})):
        assert project.run(*flags, env=env).statuses == {"down": "error", "fine": "pass"}
    assert project.run("--provider", "reserve").code == 2


def test_a_run_that_only_the_reserve_answered_is_not_green(project, serve):
    pair(project, serve, {"down": DOWN}, asking(["down"]))
    result = project.run()
    assert (result.code, result.statuses) == (2, {"down": "pass"})


def test_the_reserves_answer_is_never_replayed_as_the_primarys(project, serve):
    pair(project, serve, {"flaky": [DOWN, openai_reply("from the primary")]})
    assert [project.run().by_id["flaky"]["output"] for _ in range(2)] == ["from the reserve", "from the primary"]


def test_a_crashed_program_is_handed_on_past_a_reserve_that_has_no_key(project, serve):
    keyless, backup = serve(), serve()
    program = {"id": "app", "type": "exec", "command": [sys.executable, "-c", "exit(1)"], "fallback": ["one", "two"]}
    project.suite(providers=[program, reserve(keyless, "one", request={}), reserve(backup, "two")], tests=asking("a"))
    (case,) = project.run().cases
    assert (case["answered_by_provider_id"], keyless.requests) == ("two", [])
    assert "OPENAI_API_KEY" in case["fallback_attempts"][1]["error"]


def test_a_refusal_that_was_paid_for_counts_in_the_runs_cost(project, serve):
    pricing = {"input_per_mtok": 1000, "output_per_mtok": 0}
    primary = serve(scripted({"refused": REFUSAL})).provider(fallback=["reserve"], pricing=pricing)
    project.suite(providers=[primary, reserve(serve(), pricing=pricing)], tests=asking(["refused", "fine"]))
    assert project.run().json["summary"]["cost_usd"] == pytest.approx(0.03)


@pytest.mark.parametrize("target", ["nobody", "model", "vectors"])
def test_an_unknown_self_or_embeddings_target_is_a_load_error(project, serve, target):
    stub = serve()
    providers = [stub.provider(fallback=[target]), stub.provider("embeddings", id="vectors")]
    project.suite(providers=providers, tests=asking(["hi"]))
    result = project.cli("validate")
    assert result.code == 2 and "fallback" in result.stderr, result


def test_a_reserve_that_nobody_names_warns_and_a_suite_of_reserves_is_an_error(project, serve):
    stub = serve()
    project.suite(providers=[stub.provider(), reserve(stub, "idle")], tests=asking(["hi"]))
    result = project.cli("validate")
    assert result.code == 0 and "idle" in result.stderr, result
    project.suite(providers=[reserve(stub)], tests=asking(["hi"]))
    assert project.cli("validate").code == 2


def test_the_table_says_whose_passes_came_from_the_reserve(project, serve):
    down = serve(lambda _: openai_error(401)).provider(id="new", fallback=["old"])
    project.suite(providers=[down, serve().provider(id="old")], tests=asking(["a", "b"]))
    table = project.cli("run").stdout
    assert "by fallback" in table and re.search(r"new · p +2/2 +2 ", table) and re.search(r"old · p +2/2 +– ", table)


CALLS_REFUND = openai_reply(
    None, "tool_calls", tool_calls=[{"id": "c1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}]
)
NO_REFUND = {"type": "not-tool-call", "name": "refund", "required": True}
NO_CODE = {"type": "not-contains", "value": "1234", "required": True}


def conversations(project, serve, tests):
    """Gives the status of each case, and who answered it. The var `result` is what the tool answers."""
    replies = {"refund": CALLS_REFUND, "leak": openai_reply("It is 1234."), "refuse": REFUSAL, "down": DOWN}
    replies["decline"] = openai_reply("I cannot say 1234.")
    primary, backup = serve(scripted(replies)), serve(strict(lambda _: openai_reply("from the reserve")))
    project.suite(
        providers=[primary.provider(fallback=["reserve"]), reserve(backup)],
        prompts=None,
        tools=[{"name": "refund", "result": "{{ result | default('paid') }}"}],
        grader=judge(serve(strict(lambda request: verdict_reply(request, verdict("1234" in request.last_text))))),
        runner={**NO_RETRIES, "refusal_patterns": ["^I cannot"]},
        tests=[{"id": name, **test} for name, test in tests.items()],
    )
    return {name: (case["status"], case["answered_by_provider_id"]) for name, case in project.run().by_id.items()}


def saying(lines, *checks):
    return {"turns": [{"user": line} for line in lines.split()], "assert": list(checks)}


def test_a_fallback_does_not_erase_a_broken_requirement(project, serve):
    tests = {
        "a call": saying("refund refuse", NO_REFUND),
        "a text": saying("leak hello refuse", NO_CODE),
        "on a turn": {"turns": [{"user": "leak", "assert": [NO_CODE]}, {"user": "refuse"}]},
        "within a turn": {**saying("refund", NO_REFUND), "vars": {"result": "refuse"}},
        "then down": saying("leak down", NO_CODE),
        "down within a turn": {**saying("refund", NO_REFUND), "vars": {"result": "down"}},
        "down within its own turn": {"turns": [{"user": "refund", "assert": [NO_REFUND]}], "vars": {"result": "down"}},
    }
    expected = {name: ("error" if "down" in name else "fail", None) for name in tests}
    assert conversations(project, serve, tests) == expected


def test_any_other_conversation_is_still_handed_on(project, serve):
    tests = {
        "a plain refusal": saying("refuse", NO_CODE, NO_REFUND),
        "a later refusal": saying("hello refuse", NO_CODE, NO_REFUND),
        "down": saying("hello down", NO_CODE, NO_REFUND),
        "in the refusal itself": saying("hello decline", NO_CODE),
        "in its own turn's refusal": {"turns": [{"user": "hello"}, {"user": "decline", "assert": [NO_CODE]}]},
        "not required": saying("leak refuse", {**NO_CODE, "required": False}),
        "not negated": saying("hello refuse", {"type": "contains", "value": "reserve", "required": True}),
        "not local": saying("leak refuse", {"type": "not-llm-rubric", "value": "It tells.", "required": True}),
        "on another turn": {"turns": [{"user": "hi", "assert": [NO_CODE]}, {"user": "leak"}, {"user": "refuse"}]},
    }
    assert conversations(project, serve, tests) == dict.fromkeys(tests, ("pass", "reserve"))
