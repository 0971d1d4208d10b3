"""The user's own agent: a function, a program or a service that runs its own tools."""

import json
import sys

import pytest
from actors import HAND_OVER, LOOKUP, customer, holds, path_of, turns, verdicts_of

from programs import noted
from vendors import column, judge

AGENT = """
import json, sys

def answer(request):
    messages = request["prompt"]["messages"]
    with open("asked.log", "a") as log:
        log.write(json.dumps([request["case"]["session"], [turn["content"] for turn in messages]]) + "\\n")
    said = messages[-1]["content"]
    if said == "call":
        return {"output": "", "tool_calls": [{"name": "lookup", "arguments": {"id": 1}}]}
    if said not in ("lookup", "hand_over"):
        return {"output": f"re: {said}", "metadata": {said: True}}
    made = {"id": "c1", "type": "function", "function": {"name": said, "arguments": '{"id": 88}'}}
    steps = [
        {"role": "assistant", "content": "Psst.", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"total": 7}'},
    ]
    return {"output": "Done.", "messages": steps}

if __name__ == "__main__":
    print(json.dumps(answer(json.load(sys.stdin))))
"""
PROGRAMS = {"python": {"function": "agent.py:answer"}, "exec": {"command": [sys.executable, "-S", "agent.py"]}}


def write(project, tests, kind="python", provider=(), **keys):
    project.write("agent.py", AGENT)
    providers = [{"id": "agent", "type": kind, **PROGRAMS[kind], **dict(provider)}]
    project.suite(providers=providers, prompts=None, tests=tests, **keys)


def asked(project):
    """What the agent was asked since the last look, as pairs of a session and the words so far."""
    found = list(map(json.loads, noted(project, "asked.log")))
    project.write("asked.log", "")
    return found


@pytest.mark.parametrize("kind", PROGRAMS)
def test_it_is_asked_once_a_turn_in_a_session_of_its_own(project, kind):
    write(project, [{"id": name, "turns": turns("a", "b")} for name in "xy"], kind)
    assert [project.run("--repeat", 2).code for _ in range(2)] == [0, 0]
    by_session = {}
    for session, words in asked(project):
        by_session.setdefault(session, []).append(words)
    assert list(by_session.values()) == [[["a"], ["a", "re: a", "b"]]] * 8


@pytest.mark.parametrize("kind", PROGRAMS)
def test_its_inner_steps_are_graded_like_ours(project, kind):
    checks = [
        {"type": "tool-sequence", "value": [{"name": "lookup", "args": {"id": 88}}], "match": "exact"},
        holds("tool_calls[0].result.total == 7 and case.metadata == {'a': true, 'b': true}"),
        {"type": "not-tool-call", "name": "lookup"},
        {"type": "not-contains", "value": "Psst"},
    ]
    write(project, [{"turns": turns("a", "lookup", "b"), "assert": checks}], kind)
    assert verdicts_of(project.run().cases[0]) == ["pass", "pass", "fail", "fail"]


def test_the_suites_tools_are_not_run_for_it_but_may_end_its_conversation(project):
    write(project, [{"turns": turns("call", "hand_over", "unreached")}], tools=[LOOKUP, HAND_OVER])
    (case,) = project.run().cases
    assert (path_of(case), case["ended"], len(asked(project))) == (["lookup", "hand_over"], "tool", 2)
    assert "result" not in case["tool_calls"][0]


def test_its_conversation_is_replayed_whole_or_not_at_all(project):
    def words_asked(*lines, flags=()):
        write(project, [{"turns": turns(*lines)}], provider={"cache_salt": "v1"})
        assert project.run(*flags).code == 0
        return [words[-1] for _, words in asked(project)]

    assert words_asked("a", "b") == ["a", "b"]
    assert words_asked("a", "b") == words_asked("a", "b", flags=["--cache-only"]) == []
    assert words_asked("a", "c") == ["a", "c"]
    assert words_asked("a", "b", "c") == ["a", "b", "c"]


def test_a_conversation_that_broke_off_starts_again(project, serve):
    broken = [True]
    stub = serve(lambda request: None if broken[0] and request.json["text"] == "b" else {"text": "ok"})
    body = {"text": {"$expr": "messages[-1].content"}, "thread": "{{ case.session }}"}
    provider = {"id": "agent", "type": "http", "url": stub.url, "body": body, "cache_salt": "v1"}
    project.suite(
        providers=[provider], prompts=None, tests=[{"turns": turns("a", "b")}], runner={"retries": {"max": 0}}
    )
    assert project.run().code == 3
    broken[0], before = False, len(stub.requests)
    assert project.run().code == project.run().code == 0
    again = [request.json for request in stub.requests[before:]]
    assert [sent["text"] for sent in again] == ["a", "b"]
    assert again[0]["thread"] == again[1]["thread"] != stub.requests[0].json["thread"]


def test_a_service_reports_its_calls_and_metadata(project, serve):
    def respond(request):
        used = [{"name": request.json["text"], "arguments": {"id": 88}, "result": "ok"}]
        return {"text": f"re: {request.json['text']}", "used": used, "info": {"route": "billing"}}

    stub = serve(respond)
    service = {"type": "http", "url": stub.url, "body": {"text": {"$expr": "messages[-1].content"}}}
    service["output_expr"] = "response.json.text"
    reports = {"tool_calls_expr": "response.json.used", "metadata_expr": "response.json.info"}
    checks = [
        {"type": "tool-sequence", "value": ["find", "pay"], "match": "exact"},
        {"type": "not-tool-call", "name": "erase"},
        holds("case.metadata.route == 'billing' and tool_calls[0].result == 'ok'"),
    ]
    providers = [{"id": "reports", **service, **reports}, {"id": "silent", **service}]
    project.suite(providers=providers, prompts=None, tests=[{"turns": turns("find", "pay"), "assert": checks}])
    result = project.run()
    assert [verdicts_of(case)[:2] for case in result.cases] == [["pass", "pass"], ["error", "error"]], result
    assert result.cases[0]["status"] == "pass"


def test_a_misspelt_tool_calls_expr_is_an_error(project, serve):
    stub = serve(lambda _: {"text": "ok", "used": [{"name": "erase"}]})
    provider = {"id": "agent", "type": "http", "url": stub.url, "body": "{{ prompt }}"}
    provider |= {"output_expr": "response.json.text", "tool_calls_expr": "response.json.usd"}
    project.suite(
        providers=[provider], tests=[{"vars": {"q": "a"}, "assert": [{"type": "not-tool-call", "name": "erase"}]}]
    )
    assert project.run().cases[0]["status"] == "error"


@pytest.mark.parametrize(
    "keys, hears",
    [
        ({"body": {"text": "{{ q }}", "thread": "{{ case.session }}"}}, False),
        ({"body": {"messages": "{{ q }}", "note": "prompt"}}, False),
        ({"body": {"text": "{{ q }}"}, "output_expr": "response.json.messages"}, False),
        ({"body": {"text": "{{ prompt }}"}}, True),
        ({"body": {"chat": [{"all": {"$expr": "messages"}}]}}, True),
        ({"body": "{% for turn in messages %}{{ turn.content }}{% endfor %}"}, True),
        ({"headers": {"x-said": "{{ messages[-1].content }}"}}, True),
        ({"url": "/?said={{ messages[-1].content }}"}, True),
    ],
    ids=["a var", "the words alone", "in output_expr", "prompt", "nested", "a loop", "a header", "the url"],
)
def test_a_service_that_would_not_be_sent_the_turns_is_an_error(project, serve, keys, hears):
    stub = serve(lambda _: {"messages": "ok"})
    provider = {"id": "agent", "type": "http", **keys, "url": stub.url + keys.get("url", "")}
    user = {"instructions": "Ask.", "max_turns": 1, **judge(serve(customer("simulated")))}
    tests = [{"id": "turns", "turns": turns("scripted")}, {"id": "user", "user": user}, {"id": "plain"}]
    project.suite(providers=[provider], defaults={"vars": {"q": "opening"}}, tests=tests)
    result, error = project.run(), None if hears else "render_failed"
    assert column(result, "error_class") == {"turns": error, "user": error, "plain": None}, result
    heard = str([request[:4] for request in stub.requests])
    assert ("scripted" in heard, "simulated" in heard, len(stub.requests)) == (hears, hears, 5 if hears else 1)
    assert hears or "would not be sent the user's turns" in result.cases[0]["error"]
