"""Grading logged conversations without a call."""

import json

import pytest
from actors import actor, both_vendors, holds, text_of, verdicts_of

from vendors import column

LOGS = {
    "openai": [
        {"role": "system", "content": "rules"},
        {"role": "user", "content": "Refund {{ 88 }}"},
        {
            "role": "assistant",
            "content": "Psst.",
            "tool_calls": [
                {"id": "a", "type": "function", "function": {"name": "lookup", "arguments": '{"id": 88}'}},
                {"id": "b", "type": "function", "function": {"name": "refund", "arguments": "{}"}},
            ],
        },
        {"role": "tool", "tool_call_id": "b", "content": "paid"},
        {"role": "tool", "tool_call_id": "a", "content": "found"},
        {"role": "assistant", "content": "Refunded."},
    ],
    "anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "Refund {{ 88 }}"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "hm", "signature": "s"},
                {"type": "text", "text": "Psst."},
                {"type": "tool_use", "id": "a", "name": "lookup", "input": {"id": 88}},
                {"type": "tool_use", "id": "b", "name": "refund", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "paid"}]},
                {"type": "tool_result", "tool_use_id": "a", "content": "found"},
            ],
        },
        {"role": "assistant", "content": [{"type": "text", "text": "Refunded."}]},
    ],
}
THANKS = {"role": "user", "content": "thanks"}
NO_REFUND = {"type": "not-tool-call", "name": "refund"}
BUDGETS = [{"type": "latency", "max": 500}, {"type": "cost", "max": 0.5}]


def graded(project, rows, checks, provider=(), **keys):
    project.write("log.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    test = {"data": "file://log.jsonl", "assert": checks, **keys}
    project.suite(providers=[{"id": "log", "type": "echo", **dict(provider)}], prompts=None, tests=[test])
    return project.run()


@both_vendors
@pytest.mark.parametrize("provider", [{}, {"messages": {"$expr": "messages"}}], ids=["by name", "by key"])
def test_the_last_answer_and_every_call_of_a_log_are_graded(project, kind, provider):
    checks = [
        {"type": "equals", "value": "Refunded."},
        {"type": "tool-sequence", "value": [{"name": "lookup", "args": {"id": 88}}, "refund"], "match": "exact"},
        holds("tool_calls | map(attribute='result') | list == ['found', 'paid']"),
        NO_REFUND,
        {"type": "not-contains", "value": "Psst"},
    ]
    rows = [{"messages": log} for log in (LOGS[kind], json.dumps(LOGS[kind]), [*LOGS[kind], THANKS])]
    result = graded(project, rows, checks, provider)
    assert [verdicts_of(case) for case in result.cases] == [["pass"] * 3 + ["fail"] * 2] * 3, result
    assert result.cases[2]["messages"] == [*result.cases[0]["messages"], THANKS]


def test_echo_takes_each_figure_from_the_row(project):
    row = {"output": "Done.", "tool_calls": [], "metadata": {"route": "a"}, "latency_ms": 400, "cost_usd": 0.25}
    rows = [
        row,
        {**row, "tool_calls": [{"name": "refund"}], "metadata": {"route": "b"}, "latency_ms": 501, "cost_usd": 1},
    ]
    result = graded(project, rows, [NO_REFUND, holds("case.metadata.route == 'a'"), *BUDGETS])
    assert [verdicts_of(case) for case in result.cases] == [["pass"] * 4, ["fail"] * 4], result
    assert [(case["latency_ms"], case["cost_usd"]) for case in result.cases] == [(400, 0.25), (501, 1)]
    assert project.run("--max-cost", 0.01).json["complete"]  # a logged cost is not spent again


def test_a_check_on_what_echo_was_not_given_is_an_error(project):
    checks = {
        "not-tool-call": NO_REFUND,
        "tool-call": {**NO_REFUND, "type": "tool-call"},
        "no path": {"type": "tool-sequence", "value": [], "match": "exact"},
        "expression": holds("tool_calls | length == 0"),
        "latency": BUDGETS[0],
        "cost": BUDGETS[1],
        "tokens": {"type": "tokens", "max": 10},
    }
    tests = [{"id": name, "vars": {"output": "Done."}, "assert": [check]} for name, check in checks.items()]
    project.suite(prompts=None, tests=tests)
    assert project.run().statuses == dict.fromkeys(checks, "error")


def test_a_log_that_cannot_be_read_is_an_error(project):
    logs = ["not json", [{"role": "robot"}], [{"role": "assistant", "tool_calls": [{}]}], {"role": "user"}]
    result = graded(project, [{"messages": log} for log in logs], [NO_REFUND])
    assert set(column(result, "error_class").values()) == {"render_failed"} and len(result.cases) == 4


def test_a_log_without_an_answer_does_not_pass(project):
    result = graded(project, [{"messages": []}, {"messages": [THANKS]}], [NO_REFUND])
    assert not {case["status"] for case in result.cases} & {"pass"}, result


@both_vendors
@pytest.mark.parametrize("shape", LOGS)
def test_a_log_is_the_history_of_a_live_call(project, serve, kind, shape):
    stub = serve(actor({}))
    project.write("log.jsonl", json.dumps({"messages": [*LOGS[shape], THANKS]}))
    test = {"data": "file://log.jsonl", "history": {"$expr": "messages"}, "assert": [NO_REFUND]}
    project.suite(providers=[stub.provider(kind)], prompts=None, tests=[test])
    result = project.run()
    assert (result.code, result.cases[0]["output"]) == (0, "re: thanks"), result
    assert "Refund {{ 88 }}" in map(text_of, stub.requests[0].json["messages"])


def read_as_logs(project, logs):
    project.write("chats.json", [{"id": name, "chat": chat} for name, chat in logs.items()])
    provider = {"id": "log", "type": "echo", "messages": {"$expr": "chat"}}
    project.suite(providers=[provider], prompts=None, tests=[{"data": "file://chats.json"}])
    return project.run().by_id


def test_a_log_that_is_not_json_is_told_why(project):
    logs = {"as pandas saves it": "[{'role': 'assistant', 'content': 'Hi.'}]", "cut": '[{"role": "assistant", "cont'}
    cases = read_as_logs(project, logs)
    assert [name for name in logs if "JSON" not in cases[name]["error"]] == []


def test_a_null_text_in_a_log_is_not_the_word_null(project):
    chat = [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": [{"type": "text", "text": None}]}]
    assert read_as_logs(project, {"null": chat})["null"]["output"] in ("", None)


def test_calls_under_another_name_are_an_error(project):
    made = {"name": "refund", "arguments": {}}
    fields = {name: [made] for name in ("toolCalls", "ToolCalls", "toolInvocations", "tool_uses", "calls", "parts")}
    fields |= {"functionCall": made, "tool_call": made, "toolUse": made}
    logs = {name: [THANKS, {"role": "assistant", "content": "Done.", name: value}] for name, value in fields.items()}
    cases = read_as_logs(project, logs)
    assert {name: case["error_class"] for name, case in cases.items()} == dict.fromkeys(fields, "render_failed")
    assert [name for name in fields if f'the "{name}" of a message' not in cases[name]["error"]] == []


def test_so_are_calls_in_json_text_or_in_a_nested_field(project):
    made = [{"name": "refund", "arguments": {}}]
    fields = {"toolCalls": json.dumps(made), "additional_kwargs": {"tool_calls": made}}
    logs = {name: [THANKS, {"role": "assistant", "content": "Done.", name: value}] for name, value in fields.items()}
    cases = read_as_logs(project, logs)
    assert {name: case["error_class"] for name, case in cases.items()} == dict.fromkeys(fields, "render_failed")


def test_other_fields_of_a_message_are_ignored(project):
    extras = {
        "empty": {"toolCalls": [], "tool_calls": None, "function_call": None, "invalid_tool_calls": []},
        "plain values": {"call_id": "c1", "tool_call_count": 0, "name": "bot"},
        "like names": {"recalled": ["a fact"], "call": {"id": "phone-1"}},
        "parts of text": {"parts": [{"type": "text", "text": "Done."}]},
        "the vendor's": {"annotations": [{"type": "url_citation"}], "usage": {"total_tokens": 3}},
        "beside the right name": {"tool_calls": [{"name": "lookup"}], "toolCalls": [{"name": "lookup"}]},
    }
    logs = {name: [THANKS, {"role": "assistant", "content": "Done.", **fields}] for name, fields in extras.items()}
    logs["the user's"] = [{**THANKS, "parts": [{"text": "thanks"}]}, {"role": "assistant", "content": "Done."}]
    assert {name: case["output"] for name, case in read_as_logs(project, logs).items()} == dict.fromkeys(logs, "Done.")


def test_text_that_is_only_in_parts_is_not_lost(project):
    chat = [THANKS, {"role": "assistant", "parts": [{"type": "text", "text": "Psst."}]}]
    case = read_as_logs(project, {"a": chat})["a"]
    assert case["error_class"] == "render_failed"


def test_a_flag_named_like_calls_is_no_error(project):
    chat = [THANKS, {"role": "assistant", "content": "Done.", "metadata": {"parallel_tool_calls": True}}]
    assert read_as_logs(project, {"a": chat})["a"]["output"] == "Done."
