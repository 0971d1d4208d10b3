"""Scripted turns, and the simulated user."""

import pytest
from actors import (
    HAND_OVER,
    LOOKUP,
    STOP,
    actor,
    asks,
    both_vendors,
    call,
    customer,
    holds,
    said_in,
    text_of,
    turns,
    verdicts_of,
)

from scripted import DOLLAR_A_CALL
from stubs import openai_reply
from vendors import NO_RETRIES, any_model, column, judge, openai_error, strict

SYSTEM = {"role": "system", "content": "house rules"}
ONLY_SYSTEM = [{"id": "p", "messages": [SYSTEM]}]


def words(case):
    return [text for role, text in said_in(case) if role != "system"]


@both_vendors
def test_the_opening_is_answered_first_only_if_it_ends_with_the_user(project, serve, kind):
    asked, answered = {"role": "user", "content": "hello"}, {"role": "assistant", "content": "hi"}
    tests = [
        {"history": history, "turns": turns("about {{ n }}", "bye")} for history in ([], [asked], [asked, answered])
    ]
    stub = serve(actor({}))
    project.suite(providers=[stub.provider(kind)], prompts=ONLY_SYSTEM, defaults={"vars": {"n": 88}}, tests=tests)
    result, rest = project.run("-j", 1), ["about 88", "re: about 88", "bye", "re: bye"]
    assert [words(case) for case in result.cases[:2]] == [rest, ["hello", "re: hello", *rest]], result
    project.suite(
        providers=[serve(actor({})).provider(kind)], prompts=None, defaults={"vars": {"n": 88}}, tests=tests[::2]
    )
    assert [words(case) for case in project.run().cases] == [rest, ["hello", "hi", *rest]]


@both_vendors
def test_a_turns_assertions_see_its_own_answer(project, serve, kind):
    stub = serve(actor({"first": ["Which order?"], "second": [call("lookup", id=88), "It cost 40."]}))
    no_lookup, no_question = {"type": "not-tool-call", "name": "lookup"}, {"type": "not-contains", "value": "Which"}
    checks = [no_lookup, no_question, {"type": "contains", "value": "40"}, holds("case.steps == 1")]
    lines = ["first", "second", "third"]
    tests = [
        {"id": chosen, "turns": [{"user": line, "assert": checks * (line == chosen)} for line in lines]}
        for chosen in lines
    ]
    project.suite(providers=[stub.provider(kind)], prompts=None, tools=[LOOKUP], tests=tests)
    result = project.run()
    assert [verdicts_of(case) for case in result.cases] == [
        ["pass", "fail", "fail", "pass"],
        ["fail", "pass", "pass", "fail"],
        ["pass", "pass", "fail", "fail"],
    ], result
    assert "turn 2" in project.cli("view", "--case", "second").stdout


@both_vendors
def test_a_turn_that_is_never_reached_does_not_pass(project, serve, kind):
    stub = serve(actor({"human": [call("hand_over")], "mute": [""]}))
    late = {"user": "more", "assert": [{"type": "not-contains", "value": "rude"}]}
    tests = [{"id": first, "turns": turns(first, late)} for first in ("human", "mute")]
    tests.append({"id": "steps", "max_steps": 1, "turns": turns("hello", late)})
    project.suite(providers=[stub.provider(kind)], prompts=None, tools=[HAND_OVER], tests=tests)
    result = project.run()
    assert (set(result.statuses.values()), len(stub.requests)) == ({"fail"}, 3), result
    assert all("ended before this turn" in case["asserts"][0]["reason"] for case in result.cases)


@both_vendors
def test_a_blank_answer_does_not_pass_for_the_turns_that_it_cut_off(project, serve, kind):
    stub = serve(actor({"warm up": ["Hello."], "go on": [""], "let me out": [call("hand_over")]}))
    test = {"turns": turns("warm up", "go on", "let me out"), "assert": [holds("tool_calls == []")]}
    project.suite(providers=[stub.provider(kind)], prompts=None, tools=[HAND_OVER], tests=[test])
    assert project.run().cases[0]["status"] in ("fail", "error")


@both_vendors
def test_the_simulated_user_opens_sees_only_words_and_stops(project, serve, kind):
    model = serve(actor({"my order?": [["Looking.", call("lookup", id=88)], "It has shipped."]}))
    user = serve(customer("my order?", "thanks", STOP))
    project.suite(
        providers=[model.provider(kind, pricing=DOLLAR_A_CALL)],
        prompts=ONLY_SYSTEM,
        tools=[LOOKUP],
        grader=judge(user, kind, pricing=DOLLAR_A_CALL),
        tests=[{"vars": {"order": 4711}, "user": {"instructions": "You want order {{ order }}."}}],
    )
    result = project.run()
    (case,) = result.cases
    assert (case["output"], case["ended"], case["steps"]) == ("re: thanks", "user", 3), result
    assert [text for role, text in said_in(case) if role == "user"] == ["my order?", "thanks"]
    heard = user.requests[-1].body.decode()
    assert all(part in heard for part in ("You want order 4711.", "It has shipped.", STOP))
    assert not any(part in heard for part in ("house rules", "lookup", "total", "tools"))
    assert not any(b"4711" in request.body for request in model.requests)
    summary = result.json["summary"]
    assert (summary["cost_usd"], summary["grader_cost_usd"]) == pytest.approx((3, 3))


@both_vendors
def test_user_is_merged_over_the_defaults_and_follows_the_script(project, serve, kind):
    model, chatty, brief = serve(actor({})), serve(customer("and?")), serve(customer("one thing", "BYE"))
    project.suite(
        providers=[model.provider(kind)],
        prompts=None,
        defaults={"user": {**judge(chatty, kind), "max_turns": 2, "stop": "BYE"}},
        tests=[
            {"id": "inactive", "turns": turns("hello")},
            {"id": "after the script", "turns": turns("hello"), "user": {"instructions": "Ask."}},
            {"id": "own limit", "user": {"instructions": "Ask.", "max_turns": 1}},
            {"id": "own provider", "user": {"instructions": "Ask.", **judge(brief, kind)}},
        ],
    )
    result = project.run()
    assert [(words(case)[::2], case.get("ended", "answered")) for case in result.cases] == [
        (["hello"], "answered"),
        (["hello", "and?", "and?"], "max_turns"),
        (["and?"], "max_turns"),
        (["one thing"], "user"),
    ]
    assert any("re: hello" in map(text_of, request.json["messages"]) for request in chatty.requests)


def test_a_failure_of_the_simulated_user_is_an_error(project, serve):
    replies = {
        "down": openai_error(500),
        "blank": openai_reply(""),
        "cut short": openai_reply("I wan", "length"),
        "stops at once": openai_reply(STOP),
    }
    user = serve(lambda request: replies[request.json["messages"][0]["content"].splitlines()[-1]])
    tests = [{"id": name, "user": {"instructions": name}, "assert": [holds("true")]} for name in replies]
    project.suite(
        providers=[serve(actor({})).provider()], prompts=None, grader=judge(user), tests=tests, runner=NO_RETRIES
    )
    result = project.run()
    assert (result.code, column(result, "error_class")) == (3, dict.fromkeys(replies, "user_failed")), result


def test_a_simulated_user_needs_a_provider(project):
    project.suite(tests=[asks("hello", user={"instructions": "Ask."})])
    result = project.cli("validate")
    assert result.code == 2 and "user.provider" in result.stderr


@both_vendors
def test_a_call_with_no_answer_fails_the_case_if_scripted_turns_are_left(project, serve, kind):
    stub = serve(actor({"find it": [call("search")], "human": [call("leave")]}))
    scripts = {"early": ["find it", "refund me"], "last": ["hello", "find it"], "ends": ["human", "refund me"]}
    no_lookup = {"type": "not-tool-call", "name": "lookup"}
    tests = [{"id": name, "turns": turns(*lines), "assert": [no_lookup]} for name, lines in scripts.items()]
    tools = [LOOKUP, {"name": "search"}, {"name": "leave", "ends": True}]
    project.suite(providers=[stub.provider(kind)], prompts=None, tools=tools, tests=tests)
    result = project.run()
    assert result.statuses == {"early": "fail", "last": "pass", "ends": "pass"}, result
    assert 'it called "search", which has no answer' in project.cli("view", "--case", "early").stdout


@both_vendors
@pytest.mark.parametrize("answering", [[], [LOOKUP]], ids=["no tool answers", "another tool answers"])
def test_a_call_with_no_answer_fails_a_case_with_a_simulated_user(project, serve, kind, answering):
    model = serve(actor({"find it": [call("search")], "human": [call("leave")]}))
    user = serve(lambda _: openai_reply(STOP))
    tests = [
        {"id": line, "turns": turns(line), "user": {"instructions": "Ask."}} for line in ("find it", "human", "hi")
    ]
    tools = [*answering, {"name": "search"}, {"name": "leave", "ends": True}]
    project.suite(providers=[model.provider(kind)], prompts=None, grader=judge(user), tools=tools, tests=tests)
    result = project.run()
    assert [(case["status"], case["ended"]) for case in result.cases] == [
        ("fail", "tool"),
        ("pass", "tool"),
        ("pass", "user"),
    ], result
    assert result.cases[0]["unfinished"] == 'it called "search", which has no answer, before the user was done'


def test_a_rubric_on_a_turn_sees_the_conversation_so_far_and_grades_that_turn(project, serve):
    grader = serve(strict(any_model))
    own, overall = ({"type": "llm-rubric", "value": value} for value in ("It apologises.", "It is kind."))
    test = {"turns": turns("first", {"user": "second", "assert": [own]}, "third"), "assert": [overall]}
    project.suite(providers=[serve(actor({})).provider()], prompts=None, grader=judge(grader), tests=[test])
    assert project.run().code == 0
    on_turn, on_test = sorted(request.last_text for request in grader.requests)
    assert "SO FAR; GRADE ONLY WHAT FOLLOWS THE USER'S LAST MESSAGE" in on_turn and "WHOLE" not in on_turn
    assert "user: first\nassistant: re: first\nuser: second\nassistant: re: second\n-----" in on_turn
    assert "third" not in on_turn
    assert "THE WHOLE CONVERSATION" in on_test and "re: third" in on_test and "GRADE ONLY" not in on_test
