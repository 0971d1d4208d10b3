"""Tools that answer, and the loop that asks the model again."""

import json
import sys

import pytest
from actors import (
    HAND_OVER,
    LOOKUP,
    ORDER,
    REFUND,
    SHOP,
    actor,
    anthropic_turn,
    asks,
    both_vendors,
    call,
    holds,
    openai_turn,
    path_of,
    results_in,
    said_in,
)

from stubs import anthropic_reply, openai_reply
from vendors import NO_RETRIES, column

TOOLS = """
import os

def mirror(request):
    return {name: request[name] for name in ("name", "args", "vars", "test", "state")}

def give(request):
    return request["args"]["value"]

async def later(request):
    return "awaited"

def crash(request):
    raise KeyError("no such shelf")

def die(request):
    os._exit(7)
"""
COUNTER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    count = request["state"]["count"] + request["args"]["by"]
    print(json.dumps({"result": f"{request['name']} {count}", "state": {"count": count}}), flush=True)
"""


def run(project, serve, kind, plans, tools, tests=None, **keys):
    stub = serve(actor(plans))
    project.write("shop.py", SHOP)
    project.write("tools.py", TOOLS)
    tests = tests or [asks(question) for question in plans]
    project.suite(providers=[stub.provider(kind)], tools=tools, tests=tests, runner=NO_RETRIES, **keys)
    return project.run(), stub


def function(name):
    return {"name": name, "function": f"tools.py:{name}"}


@both_vendors
def test_the_model_is_asked_again_until_it_answers(project, serve, kind):
    plans = {"go": [call("lookup", id=88), ["One moment.", call("lookup", id=89)], "Both cost 40."]}
    result, stub = run(project, serve, kind, plans, [LOOKUP])
    (case,) = result.cases
    assert (case["status"], case["output"], case["steps"], len(stub.requests)) == ("pass", "Both cost 40.", 3, 3), (
        result
    )
    expected = [{"id": 88, "total": 40}, {"id": 89, "total": 40}]
    assert [made["result"] for made in case["tool_calls"]] == expected
    assert list(map(json.loads, results_in(stub.requests[-1]))) == expected
    assert [role for role, _ in said_in(case)] == ["user", "assistant", "tool", "assistant", "tool", "assistant"]
    assert (case["usage"]["input_tokens"], case["usage"]["output_tokens"]) == (30, 15)
    assert "total" not in json.dumps(stub.requests[0].json["tools"])


@both_vendors
def test_a_result_is_any_value(project, serve, kind):
    values = ["{{ q }} {{ args.n }}", 0, False, "", [], {}, [1, {"a": "{{ args.n }}"}], {"$raw": "{{ q }}"}]
    tools = [{"name": f"t{n}", "result": value} for n, value in enumerate(values)]
    result, _ = run(project, serve, kind, {"go": [[call(tool["name"], n=5) for tool in tools], "done"]}, tools)
    assert result.cases[0]["output"] == "done", result
    found = [made["result"] for made in result.cases[0]["tool_calls"]]
    assert json.dumps(found) == json.dumps(["go 5", 0, False, "", [], {}, [1, {"a": "5"}], "{{ q }}"])


def test_a_result_of_null_answers_too(project, serve):
    result, _ = run(project, serve, "openai", {"go": [call("log"), "done"]}, [{"name": "log", "result": None}])
    assert result.code == 2 or result.cases[0]["output"] == "done", result  # it must not quietly end the case


def test_arguments_are_never_rendered(project, serve):
    tools = [{"name": "say", "result": "{{ args.text }}"}]
    result, stub = run(project, serve, "openai", {"go": [call("say", text="{{ 6 * 7 }}"), "done"]}, tools)
    assert results_in(stub.requests[-1]) == ["{{ 6 * 7 }}"], result


@both_vendors
def test_what_a_function_gets_and_gives(project, serve, kind):
    values = ["text", None, 3, {"output": "x"}, {"error": "out of stock"}, {"result": 1, "state": {"lost": True}}]
    plans = {"go": [[call("mirror", a=1), call("later"), *(call("give", value=value) for value in values)], "done"]}
    tests = [asks("go", state={"n": "{{ q }}"}, tags=["shop"])]
    result, _ = run(project, serve, kind, plans, list(map(function, ["mirror", "later", "give"])), tests)
    mirrored, *others = (made["result"] for made in result.cases[0]["tool_calls"])
    assert mirrored.pop("test")["id"] == "go"
    assert mirrored == {"name": "mirror", "args": {"a": 1}, "vars": {"q": "go"}, "state": {"n": "go"}}
    assert others == ["awaited", *values]
    assert result.cases[0]["state"] == {"n": "go"}


@both_vendors
def test_state_is_kept_for_one_case_alone(project, serve, kind):
    plans = {f"order {n}": [call("refund", id=n), call("refund", id=n + 100), "done"] for n in range(4)}
    run(project, serve, kind, plans, [REFUND], defaults={"state": {"refunded": [7]}})
    result = project.run("--repeat", 2)
    assert [case["state"]["refunded"] for case in result.cases] == [[7, n, n + 100] for n in range(4) for _ in "ab"]
    assert result.cases[0]["tool_calls"][0]["result"] == {"refunded": [7, 0]}


@pytest.mark.parametrize("persistent", [False, True])
def test_a_command_replies_with_its_result_and_the_state(project, serve, persistent):
    project.write("counter.py", COUNTER)
    tools = [{"name": "add", "command": [sys.executable, "-S", "counter.py"], "persistent": persistent}]
    plans = {"go": [[call("add", by=2), call("add", by=3)], "done"]}
    result, stub = run(project, serve, "openai", plans, tools, [asks("go", state={"count": 10})])
    assert (results_in(stub.requests[-1]), result.cases[0]["state"]) == (["add 12", "add 15"], {"count": 15}), result


@both_vendors
def test_how_a_call_ends_the_case(project, serve, kind):
    plans = {
        "silent tool": [call("lookup", id=1), call("pay"), "unreached"],
        "ends": [["Goodbye.", call("hand_over")], "unreached"],
    }
    tests = [asks(question, holds("case.ended == 'tool'")) for question in plans]
    result, stub = run(project, serve, kind, plans, [LOOKUP, HAND_OVER, {"name": "pay"}], tests)
    assert (result.code, len(stub.requests)) == (0, 3), result
    assert [path_of(case) for case in result.cases] == [["lookup", "pay"], ["hand_over"]]
    assert "result" not in result.cases[0]["tool_calls"][1]
    assert (result.cases[1]["output"], result.cases[1]["tool_calls"][0]["result"]) == ("Goodbye.", "Transferred.")


@both_vendors
def test_the_other_calls_beside_a_tool_that_ends_still_run(project, serve, kind):
    plans = {"go": [[call("refund", id=1), call("hand_over"), call("refund", id=2)], "unreached"]}
    result, stub = run(project, serve, kind, plans, [REFUND, HAND_OVER])
    (case,) = result.cases
    assert (case["state"], case["ended"], len(stub.requests)) == ({"refunded": [1, 2]}, "tool", 1)


@both_vendors
def test_a_suite_whose_tools_do_not_answer_makes_one_call(project, serve, kind):
    plans = {"declared": [call("pay"), "unreached"], "unknown": [call("other"), "unreached"]}
    result, stub = run(project, serve, kind, plans, [{"name": "pay", "input_schema": ORDER}])
    assert (len(stub.requests), column(result, "output")) == (2, {"declared": "", "unknown": ""})
    assert not any(case.get("messages") for case in result.cases)


@both_vendors
def test_the_models_mistakes_go_back_to_it(project, serve, kind):
    plans = {"unknown": [call("teleport"), "sorry"], "schema": [call("refund", id="88"), "sorry"]}
    if kind == "openai":
        plans["not json"] = [("refund", '{"id": 8'), "sorry"]
    result, stub = run(project, serve, kind, plans, [REFUND])
    for case in result.cases:
        assert (case["output"], case["tool_calls"][0]["is_error"], case["messages"][2]["is_error"]) == (
            "sorry",
            True,
            True,
        )
    assert "teleport" in result.cases[0]["messages"][2]["content"]
    assert "integer" in result.cases[1]["messages"][2]["content"]
    assert not (project.path / "refunds.log").exists()
    marked = [request for request in stub.requests if b'"is_error"' in request.body]
    assert len(marked) == (2 if kind == "anthropic" else 0)


@both_vendors
def test_a_tools_crash_is_the_cases_error(project, serve, kind):
    tools = [function("crash"), function("die"), {"name": "typo", "result": "{{ args.absent }}"}, LOOKUP]
    tools.append({"name": "mute", "command": [sys.executable, "-S", "-c", "print('{}')"]})
    plans = {name: [call("lookup", id=1), call(name), "unreached"] for name in ("crash", "die", "typo", "mute")}
    stub = serve(actor(plans))
    project.write("tools.py", TOOLS)
    project.suite(providers=[stub.provider(kind)], tools=tools, tests=list(map(asks, plans)), runner=NO_RETRIES)
    result = project.run("-j", 1)
    assert column(result, "error_class") == {
        "crash": "tool_failed",
        "die": "tool_failed",
        "typo": "render_failed",
        "mute": "tool_failed",
    }
    assert "no such shelf" in result.cases[0]["error"] and path_of(result.cases[0]) == ["lookup", "crash"]
    assert result.code in (2, 3) and len(stub.requests) == 8


@both_vendors
def test_reaching_max_steps_fails_the_case(project, serve, kind):
    plans = {"for ever": [call("lookup", id=1)], "just enough": [call("lookup", id=1), call("lookup", id=2), "done"]}
    tests = [
        asks("for ever", holds("case.ended == 'max_steps' and case.steps == 20")),
        {**asks("for ever", max_steps=3), "id": "no checks"},
        {**asks("for ever", holds("true"), max_steps=3, threshold=0.1), "id": "threshold"},
        asks("just enough", max_steps=3),
    ]
    result, _ = run(project, serve, kind, plans, [LOOKUP], tests)
    assert [(case["status"], case["steps"]) for case in result.cases] == [
        ("fail", 20),
        ("fail", 3),
        ("fail", 3),
        ("pass", 3),
    ]
    assert (result.code, result.cases[0]["asserts"][0]["status"]) == (1, "pass")
    for form in ("table", "md", "junit", "html", "csv"):
        assert "max_steps" in project.cli("view", "--format", form).stdout, form


def test_max_steps_is_not_skipped_as_an_empty_answer(project, serve):
    stub = serve(actor({"for ever": [call("lookup", id=1)]}))
    tests, runner = [asks("for ever", max_steps=2), asks("fine")], {"skip_on_empty_reason": ["tool_use_only"]}
    project.suite(providers=[stub.provider()], tools=[LOOKUP], tests=tests, runner=runner)
    assert project.run().statuses == {"for ever": "fail", "fine": "pass"}


@both_vendors
def test_parallel_calls_and_signed_turns_go_back_exactly(project, serve, kind):
    plans = {"go": [["Looking.", call("lookup", id=1), call("lookup", id=2)], "done"]}
    result, stub = run(project, serve, kind, plans, [LOOKUP], [asks("go", turns=[{"user": "thanks"}])])
    assert result.cases[0]["output"] == "re: thanks", result
    sent, step = stub.requests[-1].json["messages"], ("Looking.", plans["go"][0][1:], 1)
    if kind == "openai":
        assert sent[1] == openai_turn(*step)["choices"][0]["message"]
        assert [message["tool_call_id"] for message in sent[2:4]] == ["c1_0", "c1_1"]
    else:
        assert sent[1]["content"] == anthropic_turn(*step)["content"]
        assert [block["tool_use_id"] for block in sent[2]["content"]] == ["c1_0", "c1_1"]


def test_a_servers_own_tool_needs_no_result(project, serve):
    blocks = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "bells"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "tool_use", "id": "t1", "name": "lookup", "input": {"id": 1}},
    ]
    result, stub = run(
        project, serve, "anthropic", {"go": [lambda _: anthropic_reply(blocks, "tool_use"), "done"]}, [LOOKUP]
    )
    assert (result.cases[0]["output"], stub.requests[-1].json["messages"][1]["content"]) == ("done", blocks)


@pytest.mark.parametrize("stop", ["max_tokens", "schema_enforcement_failed", "pause_turn"])
def test_a_call_that_may_be_incomplete_is_not_run(project, serve, stop):
    blocks = [{"type": "tool_use", "id": "t1", "name": "refund", "input": {"id": 8}}]
    tests = [asks("go", holds("case.state.refunded == []"), state={"refunded": []})]
    plans = {"go": [lambda _: anthropic_reply(blocks, stop), "done"]}
    result, _ = run(project, serve, "anthropic", plans, [REFUND], tests)
    assert not (project.path / "refunds.log").exists()
    assert result.cases[0]["status"] in ("fail", "error")


@pytest.mark.parametrize(
    "schema, said",
    [
        ({"$ref": "#/properties/id"}, "refers to itself without end"),
        ({"type": "string", "pattern": "^(a+)+$"}, "5 s"),
    ],
    ids=["endless", "runaway pattern"],
)
def test_a_schema_that_cannot_be_checked_is_the_error_of_its_case_alone(project, serve, schema, said):
    tool = {**REFUND, "input_schema": {"type": "object", "properties": {"id": schema}}}
    plans = {"go": [call("refund", id="a" * 60 + "!"), "done"]}
    result, stub = run(project, serve, "openai", plans, [tool], [asks("go"), asks("hello")])
    assert (result.code, column(result, "error_class")) == (2, {"go": "assert_failed", "hello": None}), result
    error = result.by_id["go"]["error"]
    assert 'the input_schema of the tool "refund"' in error and said in error
    assert len(stub.requests) == 2 and not (project.path / "refunds.log").exists()


def test_calls_without_ids_are_given_some(project, serve):
    made = {"type": "function", "function": {"name": "lookup", "arguments": '{"id": 1}'}}
    plans = {"go": [lambda _: openai_reply(None, "stop", tool_calls=[made, made]), "done"]}
    result, stub = run(project, serve, "openai", plans, [LOOKUP])
    assert (result.cases[0]["output"], len(results_in(stub.requests[-1]))) == ("done", 2), result


@pytest.mark.parametrize(
    "tool, said",
    [
        ({"result": "x", "function": "shop.py:refund"}, "at most one"),
        ({"function": "absent.py:refund"}, "absent.py"),
        ({"result": "{{ oops"}, "result"),
        ({"result": "x", "input_schema": {"type": "thing"}}, "input_schema"),
    ],
)
def test_a_mistake_in_a_tool_is_found_before_any_call(project, serve, tool, said):
    result, stub = run(project, serve, "openai", {"go": [call("t"), "done"]}, [{"name": "t", **tool}])
    assert (result.code, stub.requests) == (2, []) and said in result.stderr, result
