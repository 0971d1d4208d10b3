"""Calls of a vendor's own tools are graded and shown, but never answered."""

# ruff: noqa: F811
import json
import re

import pytest
from actors import HAND_OVER, LOOKUP, REFUND, SHOP, STOP, asks, customer, holds, path_of, turns, verdicts_of

from browser import chromium, open_page  # noqa: F401
from stubs import anthropic_reply
from vendors import any_model, judge


class Claude:
    kind, keys, field = "anthropic", {}, "messages"
    own_tool = {"type": "web_search_20250305", "name": "web_search"}

    def hosted(self, name, result="paid"):
        use = {"type": "mcp_tool_use", "id": "h1", "server_name": "shop", "name": name, "input": {"id": 88}}
        return [use, {"type": "mcp_tool_result", "tool_use_id": "h1", "content": [{"type": "text", "text": result}]}]

    def ours(self):
        return [{"type": "tool_use", "id": "c1", "name": "lookup", "input": {"id": 7}}]

    def text(self, words):
        return [{"type": "text", "text": words}]

    def reply(self, parts):
        return anthropic_reply(parts, "tool_use" if parts[-1]["type"] == "tool_use" else "end_turn")

    def sent_back(self, parts):
        return [{"role": "assistant", "content": parts}]

    def result(self, words):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": words}]}


class Gpt:
    kind, keys, field = "openai", {"api": "responses"}, "input"
    own_tool = {"type": "web_search"}

    def hosted(self, name, result="paid"):
        return [{"type": "mcp_call", "id": "h1", "name": name, "arguments": '{"id": 88}', "output": result}]

    def ours(self):
        return [{"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": '{"id": 7}'}]

    def text(self, words):
        return [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": words}]}]

    def reply(self, parts):
        return {"status": "completed", "output": parts}

    def sent_back(self, parts):
        return parts

    def result(self, words):
        return {"type": "function_call_output", "call_id": "c1", "output": words}


CLAUDE, GPT = Claude(), Gpt()
each_vendor = pytest.mark.parametrize("vendor", [CLAUDE, GPT], ids=["anthropic", "responses"])
PARCEL = {**LOOKUP, "result": "parcel-{{ args.id }}"}
NO_REFUND = {"type": "not-tool-call", "name": "refund"}


def write(project, serve, vendor, steps, test, params=(), **keys):
    """The model replies with these lists of blocks or items, in turn."""
    replies = map(vendor.reply, steps)
    stub = serve(lambda _: next(replies))
    provider = stub.provider(vendor.kind, **vendor.keys, params={"tools": [vendor.own_tool], **dict(params)})
    project.suite(providers=[provider], tests=[test], **keys)
    return stub


def hosted(name, arguments, **more):
    return {"id": "h1", "name": name, "arguments": arguments, "is_hosted": True, **more}


@each_vendor
def test_they_are_graded_live_and_in_a_replay(project, serve, vendor):
    checks = [
        NO_REFUND,
        {**NO_REFUND, "args": {"id": 1}},
        {"type": "tool-call", "name": "refund", "args": {"id": 88}},
        {"type": "tool-sequence", "value": [], "match": "exact"},
        holds("tool_calls[0].is_hosted"),
    ]
    write(project, serve, vendor, [vendor.hosted("refund") + vendor.text("Done.")], asks("go", *checks))
    made = hosted("refund", {"id": 88}, **({"result": "paid"} if vendor is GPT else {}))
    for words in ([], ["--cache-only"]):
        (case,) = project.run(*words).cases
        assert (case["output"], case["empty_reason"], case["tool_calls"]) == ("Done.", None, [made])
        assert verdicts_of(case) == ["fail", "pass", "pass", "fail", "pass"]


def test_each_kind_of_openais_is_read(project, serve):
    action = {"type": "search", "query": "bells"}
    rows = [
        ({"type": "web_search_call", "action": action}, hosted("web_search", action)),
        ({"type": "image_generation_call", "result": "aW1hZ2U="}, hosted("image_generation", {})),
        ({"type": "mcp_call", "name": "pay", "arguments": "{}", "output": None, "error": "no"}, hosted("pay", {})),
        ({"type": "file_search_call", "queries": ["bells"]}, hosted("file_search", {"queries": ["bells"]})),
        ({"type": "code_interpreter_call", "code": "1 + 1"}, hosted("code_interpreter", {"code": "1 + 1"})),
    ]
    items = [{"type": "mcp_list_tools", "tools": [{"name": "pay"}]}, *({"id": "h1", **item} for item, _ in rows)]
    write(project, serve, GPT, [items + GPT.text("Done.")], asks("go"))
    assert project.run().cases[0]["tool_calls"] == [made for _, made in rows]


APPROVAL = {"type": "mcp_approval_request", "id": "h1", "name": "pay", "arguments": '{"id": 1}'}
CUSTOM = {"type": "custom_tool_call", "id": "h1", "call_id": "c1", "name": "sql", "input": "select 1"}


def test_a_request_for_approval_is_an_ordinary_call_with_no_answer(project, serve):
    write(project, serve, GPT, [[APPROVAL]], asks("go", NO_REFUND))
    for words in ([], ["--cache-only"]):
        (case,) = project.run(*words).cases
        assert (case["status"], case["empty_reason"]) == ("pass", "tool_use_only")
        assert case["tool_calls"] == [
            {"id": "h1", "name": "pay", "arguments": {"id": 1}, "vendor_type": APPROVAL["type"]}
        ]


@pytest.mark.parametrize("item", [APPROVAL, CUSTOM], ids=["approval", "custom"])
def test_a_call_that_waits_for_us_fails_a_case_with_turns_left(project, serve, item):
    steps = [[*GPT.text("Looking."), item], GPT.text("Bye.")]
    stub = write(project, serve, GPT, steps, asks("go", turns=turns("more")))
    (case,) = project.run().cases
    assert (case["status"], path_of(case), len(stub.requests)) == ("fail", [item["name"]], 1)


@each_vendor
def test_one_that_is_named_like_a_tool_of_the_suite_is_not_run_and_ends_nothing(project, serve, vendor):
    project.write("shop.py", SHOP)
    first = vendor.hosted("refund") + vendor.hosted("hand_over") + vendor.hosted("mute") + vendor.text("Done.")
    tools, test = [REFUND, HAND_OVER, {"name": "mute"}], asks("go", turns=turns("more"))
    write(project, serve, vendor, [first, vendor.text("Bye.")], test, tools=tools)
    (case,) = project.run().cases
    assert (case["status"], case["output"], case["ended"], case["steps"]) == ("pass", "Bye.", "answered", 2)
    assert not (project.path / "refunds.log").exists()


@each_vendor
def test_a_name_that_holds_a_forbidden_one_is_not_a_garbled_call(project, serve, vendor):
    steps = [vendor.hosted("refund_policy") + vendor.text("Done.")]
    write(project, serve, vendor, steps, asks("go", NO_REFUND), tools=[{"name": "refund"}])
    assert project.run().code == 0


def conversation(vendor):
    return [
        vendor.hosted("stock", "nine-left") + vendor.ours(),
        vendor.text("Found."),
        vendor.hosted("pay") + vendor.text("Paid."),
        vendor.text("Bye."),
    ]


@each_vendor
def test_they_go_back_unchanged_and_only_our_calls_get_results(project, serve, vendor):
    def took(words, *names):
        return {"user": words, "assert": [{"type": "tool-sequence", "value": names, "match": "exact"}]}

    steps, script = conversation(vendor), turns(took("a", "stock", "lookup"), took("b", "pay"), took("c"))
    stub = write(project, serve, vendor, steps, {"turns": script}, prompts=None, tools=[PARCEL])
    for words in ([], ["--cache-only"]):
        (case,) = project.run(*words).cases
        assert (verdicts_of(case), path_of(case)) == (["pass"] * 3, ["stock", "lookup", "pay"])
        assert [made.get("is_hosted") for made in case["tool_calls"]] == [True, None, True]
        assert case["tool_calls"][1]["result"] == "parcel-7"
    a, b, c = ({"role": "user", "content": words} for words in "abc")
    first, second, third = map(vendor.sent_back, steps[:3])
    assert stub.requests[-1].json[vendor.field] == [a, *first, vendor.result("parcel-7"), *second, b, *third, c]


@each_vendor
def test_a_judge_sees_them_and_a_simulated_user_does_not(project, serve, vendor):
    grader, user = serve(any_model), serve(customer(STOP))
    test = asks("go", {"type": "llm-rubric", "value": "It is kind."}, user={"instructions": "Ask.", **judge(user)})
    write(project, serve, vendor, [vendor.hosted("stock") + vendor.text("Done.")], test, grader=judge(grader))
    (case,) = project.run().cases
    assert (case["status"], case["ended"]) == ("pass", "user")
    assert "stock" in grader.requests[0].last_text and b"stock" not in user.requests[0].body


def shows_the_conversation(shown, vendor):
    parts = ["stock", "88", *(["nine-left"] if vendor is GPT else []), "lookup", "parcel-7", "Found.", "pay", "Paid."]
    return re.search(".*".join(map(re.escape, parts)), shown, re.DOTALL)


@each_vendor
def test_view_shows_each_result_beside_its_own_call(project, serve, vendor):
    write(project, serve, vendor, conversation(vendor), asks("go", turns=turns("b")), tools=[PARCEL])
    assert project.run().code == 0
    shown = project.cli("view", "--case", "go").stdout
    assert shows_the_conversation(shown, vendor), shown


@each_vendor
def test_the_page_shows_each_result_beside_its_own_call(project, serve, open_page, vendor):
    write(project, serve, vendor, conversation(vendor), asks("go", turns=turns("b")), tools=[PARCEL])
    (case,) = project.run("--report", "run.html").cases
    page = open_page(f"{(project.path / 'run.html').as_uri()}#case={case['case_key']}")
    page.get_by_text("Found.").first.wait_for()
    assert shows_the_conversation(page.inner_text("body"), vendor)


@each_vendor
@pytest.mark.parametrize("tools", [None, [LOOKUP]], ids=["alone", "with the suite's"])
def test_the_tools_in_params_join_those_of_the_suite(project, serve, vendor, tools):
    stub = write(project, serve, vendor, [vendor.text("Hi.")], asks("go"), tools=tools)
    (case,) = project.run().cases
    own, *others = stub.requests[0].json["tools"]
    assert (own, [tool["name"] for tool in others]) == (vendor.own_tool, ["lookup"] if tools else [])
    assert json.dumps(own) in json.dumps(case["request"])


@each_vendor
def test_null_in_params_leaves_the_tools_of_the_suite(project, serve, vendor):
    stub = write(project, serve, vendor, [vendor.text("Hi.")], asks("go"), {"tools": None}, tools=[LOOKUP])
    assert (project.run().code, [tool["name"] for tool in stub.requests[0].json["tools"]]) == (0, ["lookup"])


@each_vendor
@pytest.mark.parametrize("name, status", [("web_search", "fail"), ("stock", "pass")])
def test_one_can_be_forbidden_beside_the_tools_of_the_suite(project, serve, vendor, name, status):
    test = asks("go", {"type": "not-tool-call", "name": "web_search"})
    write(project, serve, vendor, [vendor.hosted(name) + vendor.text("Done.")], test, tools=[LOOKUP])
    assert project.run().cases[0]["status"] == status


@pytest.mark.parametrize("item", [APPROVAL, CUSTOM, {**APPROVAL, "name": "lookup"}])
def test_a_call_that_waits_for_us_gets_no_functions_result(project, serve, item):
    steps = [[item], GPT.text("Bye.")]
    stub = write(project, serve, GPT, steps, asks("go"), tools=[PARCEL])
    assert (project.run().cases[0]["tool_calls"][0].get("result"), len(stub.requests)) == (None, 1)


def test_a_misspelt_prohibition_is_named_beside_a_vendors_tools(project, serve):
    test = asks("go", {"type": "not-tool-call", "name": "lokup"})
    write(project, serve, GPT, [GPT.text("Hi.")], test, tools=[PARCEL])
    assert "lokup" in project.cli("validate").stderr
