"""A gate on `mean_score` counts every check, and gives no credit to a case that broke off."""

import pytest

from scripted import GOOD, asks, calls, says, script
from stubs import openai_reply

THANKS = {"type": "contains", "value": "thanks"}
LOOK_UP = [{"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}]


def score_gate(least, **keys):
    return {"figure": "mean_score", "min": least, **keys}


def outcome(result):
    return result.code, result.json["gates"][0]["value"]


@pytest.mark.parametrize("keys", [{}, {"tag": "chat"}, {"each": "test"}, {"provider": "app"}], ids=str)
@pytest.mark.parametrize(
    "checks, code, value",
    [([GOOD, GOOD, GOOD, THANKS, says(False, weight=4)], 1, 0.375), ([THANKS, says(True, weight=3)], 0, 0.75)],
    ids=["it would have lowered the score", "it would have raised it"],
)
def test_a_checker_is_asked_though_the_case_has_failed(project, keys, checks, code, value):
    script(project, [asks("a", "good", checks, tags=["chat"])], gates=[score_gate(0.7, **keys)])
    assert outcome(project.run()) == (code, value)


def test_a_checker_is_asked_though_the_threshold_is_reached(project):
    script(project, [asks("a", "good", [{**GOOD, "weight": 3}, says(False)], threshold=0.5)], gates=[score_gate(0.8)])
    result = project.run()
    assert (outcome(result), result.statuses) == ((1, 0.75), {"a": "pass"})


def test_a_checker_is_asked_after_another_has_failed(project):
    script(project, [asks("a", "good", [says(False), says(True, weight=3)])], gates=[score_gate(0.7)])
    assert outcome(project.run()) == (0, 0.75)


@pytest.mark.parametrize("gate", [{"figure": "pass_rate", "min": 0}, score_gate(0, metric="tone")], ids=str)
def test_other_gates_still_save_the_call(project, gate):
    script(project, [asks("a", "good", [{**GOOD, "metric": "tone"}, THANKS, says(True)])], gates=[gate])
    assert [each["status"] for each in project.run().cases[0]["asserts"]] == ["pass", "fail", "skipped"]
    assert calls(project, "checks.log") == []


@pytest.mark.parametrize("least, code", [(0.5, 0), (0.51, 1)])
@pytest.mark.parametrize(
    "question, keys",
    [("loop", {"max_steps": 2}), ("loop", {"max_steps": 2, "threshold": 0}), ("mute", {"turns": [{"user": "And?"}]})],
    ids=["out of steps", "with a threshold", "silent before the user was done"],
)
def test_a_case_that_broke_off_scores_nothing_though_its_checks_pass(project, serve, question, keys, least, code):
    replies = {"loop": openai_reply(None, "tool_calls", tool_calls=LOOK_UP), "mute": openai_reply("")}
    stub = serve(lambda request: replies.get(request.json["messages"][0]["content"], openai_reply("good")))
    tests = [asks("whole"), asks("broken", question, [{"type": "tokens", "max": 1000}], **keys)]
    tools = [{"name": "look_up", "result": "ok"}]
    project.suite(providers=[stub.provider()], tools=tools, tests=tests, gates=[score_gate(least)])
    result = project.run()
    case = result.by_id["broken"]
    assert (case["status"], case["score"], case["asserts"][0]["status"]) == ("fail", 0, "pass")
    assert outcome(result) == (code, 0.5)


@pytest.mark.parametrize("least, code", [(0.5, 0), (0.51, 1)])
def test_it_scores_nothing_in_a_metric_either(project, serve, least, code):
    def respond(request):
        question, *steps = request.json["messages"]
        is_done = steps and question["content"] == "found"
        return openai_reply("good") if is_done else openai_reply(None, "tool_calls", tool_calls=LOOK_UP)

    check = {"type": "tool-call", "name": "look_up", "metric": "path"}
    project.suite(
        providers=[serve(respond).provider()],
        tools=[{"name": "look_up", "result": "ok"}],
        tests=[asks(name, checks=[check], max_steps=2) for name in ("found", "lost")],
        gates=[score_gate(least, metric="path"), {"figure": "pass_rate", "min": 0}],
    )
    result = project.run()
    assert (outcome(result), result.statuses) == ((code, 0.5), {"found": "pass", "lost": "fail"})
