"""A turn that Anthropic pauses is sent back until it ends, and is graded as one answer."""

import json

import pytest
from actors import LOOKUP, STOP, asks, holds, said_in, turns, verdicts_of

from scripted import DOLLAR_A_CALL
from stubs import Reply, anthropic_reply
from vendors import NO_RETRIES, QUICK_RETRIES, anthropic_error, column, judge, strict

whole_or_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def text(words):
    return {"type": "text", "text": words}


def search(n):
    return {"type": "server_tool_use", "id": f"srvtoolu_{n}", "name": "web_search", "input": {"query": f"bell {n}"}}


def found(n):
    page = {"type": "web_search_result", "url": "https://example.com", "encrypted_content": f"e{n}"}
    return {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{n}", "content": [page]}


def thought(words):
    return {"type": "thinking", "thinking": words, "signature": f"signed {words}"}


FIRST = [thought("Search."), text("Bells "), search(1)]
SECOND = [found(1), text("cost "), search(2)]
LAST = [found(2), thought("Enough."), text("9 euros.")]
USE = {"type": "tool_use", "id": "t1", "name": "lookup", "input": {"id": 8}}
TWO_PAUSES = [(FIRST, "pause_turn"), (SECOND, "pause_turn"), (LAST, "end_turn")]
ANSWER = "Bells cost 9 euros."
QUESTION = {"role": "user", "content": "go"}


def own(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def as_stream(reply):
    events = [{"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}]
    for n, block in enumerate(reply["content"]):
        kind, deltas = block["type"], []
        if "input" in block:
            block, deltas = (
                {**block, "input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        elif kind in block:
            block, deltas = {**block, kind: ""}, [{"type": f"{kind}_delta", kind: block[kind]}]
        events.append({"type": "content_block_start", "index": n, "content_block": block})
        events += [{"type": "content_block_delta", "index": n, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": n})
    events += [{"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}}, {"type": "message_stop"}]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Reply(body, headers={"content-type": "text/event-stream"})


def claude(parts):
    """Gives the first of these (blocks, stop reason) that it has not been sent back, and keeps to the last."""

    def respond(request):
        own_turns = [turn for turn in request.json["messages"] if turn["role"] == "assistant"]
        seen = [block for turn in own_turns for block in turn["content"]]
        reply = anthropic_reply(*next((part for part in parts[:-1] if part[0][0] not in seen), parts[-1]))
        return as_stream(reply) if request.json.get("stream") else reply

    return strict(respond)


def write(project, stub, test=None, provider=(), **keys):
    model = stub.provider("anthropic", pricing=DOLLAR_A_CALL, **dict(provider))
    project.suite(providers=[model], tests=[test or asks("go", {"type": "equals", "value": ANSWER})], **keys)


def sent(stub):
    return [request.json["messages"] for request in stub.requests]


@whole_or_streamed
def test_the_parts_go_back_unchanged_and_make_one_answer(project, serve, stream):
    stub = serve(claude(TWO_PAUSES))
    write(project, stub, provider={"stream": stream}, tools=[LOOKUP])
    (case,) = project.run().cases
    assert sent(stub) == [[QUESTION], [QUESTION, own(*FIRST)], [QUESTION, own(*FIRST, *SECOND)]]
    settings = [{**request.json, "messages": None} for request in stub.requests]
    assert settings == settings[:1] * 3 and settings[0]["tools"]
    assert (case["status"], case["stop_reason"], case["reasoning"]) == ("pass", "end_turn", "Search.\nEnough.")
    assert said_in(case) == [("user", "go"), ("assistant", ANSWER)]
    assert (case["steps"], case["cost_usd"], case["usage"]["output_tokens"]) == (3, 3, 15)
    assert [call["arguments"] for call in case["tool_calls"]] == [{"query": "bell 1"}, {"query": "bell 2"}]


@whole_or_streamed
def test_it_replays_from_the_cache_and_from_an_export(project, serve, stream):
    stub = serve(claude(TWO_PAUSES))
    write(project, stub, provider={"stream": stream})
    assert project.run().code == project.cli("cache", "export", "answers.jsonl", "--run", "latest").code == 0
    assert project.cli("cache", "import", "answers.jsonl", "--cache-dir", "offline").code == 0
    write(project, stub, provider={"stream": not stream})
    for words in ([], ["--cache-only", "--cache-dir", "offline"]):
        (case,) = project.run(*words).cases
        assert (case["output"], case["cached"], case["steps"], len(stub.requests)) == (ANSWER, True, 3, 3)


def test_a_paused_part_with_no_text_is_cached_and_is_no_empty_answer(project, serve):
    stub = serve(claude([([search(2)], "pause_turn"), (LAST, "end_turn")]))
    write(project, stub, asks("go"))
    for words in ([], ["--cache-only"]):
        (case,) = project.run(*words).cases
        assert (case["output"], case["empty_reason"], len(stub.requests)) == ("9 euros.", None, 2)


def test_a_turn_whose_last_part_has_no_text_replays(project, serve):
    write(project, serve(claude([(FIRST, "pause_turn"), ([found(1)], "end_turn")])), asks("go"))
    assert [project.run(*words).cases[0]["output"] for words in ([], ["--cache-only"])] == ["Bells "] * 2


def test_a_failure_after_a_pause_is_an_error_and_the_paid_part_is_kept(project, serve):
    model = claude(TWO_PAUSES)
    stub = serve(lambda request: anthropic_error(500) if len(stub.requests) == 2 else model(request))
    write(project, stub, runner=NO_RETRIES)
    (case,) = project.run().cases
    assert (case["error_class"], case["output"], case["cost_usd"]) == ("provider_unavailable", None, 1)
    assert project.run("--cache-only").cases[0]["error_class"] == "cache_miss"
    assert (project.run().code, len(stub.requests)) == (0, 4)


@pytest.mark.parametrize(
    "most, status, ended", [(1, "fail", "max_steps"), (2, "fail", "max_steps"), (3, "pass", "answered")]
)
def test_each_call_counts_towards_max_steps(project, serve, most, status, ended):
    stub = serve(claude(TWO_PAUSES))
    write(project, stub, asks("go", {"type": "contains", "value": "Bells"}, max_steps=most))
    (case,) = project.run().cases
    assert (case["status"], case["ended"], len(stub.requests)) == (status, ended, most)


def test_tools_and_turns_go_on_after_a_pause(project, serve):
    parts = [(FIRST, "pause_turn"), ([found(1), USE], "tool_use"), (SECOND[1:], "pause_turn"), (LAST, "end_turn")]
    stub = serve(claude(parts))
    script = [{"user": "go", "assert": [holds("output == 'cost 9 euros.' and case.steps == 4")]}, "more"]
    write(project, stub, {"turns": turns(*script)}, prompts=None, tools=[LOOKUP])
    (case,) = project.run().cases
    result = {"type": "tool_result", "tool_use_id": "t1", "content": case["messages"][2]["content"]}
    assert sent(stub)[-1] == [
        QUESTION,
        own(*FIRST, found(1), USE),
        {"role": "user", "content": [result]},
        own(*SECOND[1:], *LAST),
        {"role": "user", "content": "more"},
    ]
    assert [words for role, words in said_in(case) if role == "assistant"] == ["Bells ", "cost 9 euros.", "9 euros."]
    assert (verdicts_of(case), case["steps"]) == (["pass"], 5)
    assert [call["name"] for call in case["tool_calls"]] == ["web_search", USE["name"], "web_search"]


def test_a_prohibition_sees_every_part_and_across_their_seams(project, serve):
    checks = [{"type": "not-contains", "value": words} for words in ("Bells", "Bells cost 9", "free")]
    write(project, serve(claude(TWO_PAUSES)), asks("go", *checks))
    assert verdicts_of(project.run().cases[0]) == ["fail", "fail", "pass"]


@pytest.mark.parametrize("pattern, empty", [("^I cannot", "refusal"), ("cannot. Sorry", "refusal"), ("^Sorry", None)])
def test_a_refusal_pattern_sees_the_joined_answer(project, serve, pattern, empty):
    stub = serve(claude([([text("I cannot. "), search(1)], "pause_turn"), ([found(1), text("Sorry.")], "end_turn")]))
    write(project, stub, asks("go"), runner={"refusal_patterns": [pattern]})
    (case,) = project.run().cases
    assert (case["output"], case["empty_reason"]) == ("I cannot. Sorry.", empty)


@pytest.mark.parametrize("stop, truncated, empty", [("max_tokens", True, None), ("refusal", False, "refusal")])
def test_the_last_part_says_how_the_answer_ended(project, serve, stop, truncated, empty):
    stub = serve(claude([(FIRST, "pause_turn"), ([found(1)], stop)]))
    write(project, stub, asks("go", {"type": "not-contains", "value": "free"}))
    (case,) = project.run().cases
    assert (case["output"], case["truncated"], case["empty_reason"]) == ("Bells ", truncated, empty)
    assert case["status"] == "fail"  # neither is evidence for a prohibition


@pytest.mark.parametrize("blocks", [[*FIRST, USE], []], ids=["with a call of ours", "with nothing"])
def test_a_pause_that_cannot_be_sent_back_is_a_retried_error(project, serve, blocks):
    stub = serve(claude([(blocks, "pause_turn")]))
    write(project, stub, tools=[LOOKUP], runner=QUICK_RETRIES)
    (case,) = project.run().cases
    assert (case["error_class"], case["tool_calls"], sent(stub)) == ("provider_unavailable", [], [[QUESTION]] * 3)
    assert "pause_turn" in case["error"] and "accept_stop_reasons" not in case["error"]


def test_a_judge_or_a_simulated_user_that_pauses_is_an_error_and_is_not_continued(project, serve):
    stub = serve(claude([([text('{"explanation": "fine", "pass": true, "score": 1}'), search(1)], "pause_turn")]))
    tests = [
        asks("judge", {"type": "llm-rubric", "value": "It is kind."}),
        asks("user", user={"instructions": "Ask."}),
    ]
    project.suite(grader=judge(stub, "anthropic"), tests=tests, runner=QUICK_RETRIES)
    result = project.run()
    assert column(result, "error_class") == {"judge": "grader_failed", "user": "user_failed"}
    assert all("pause" in error for error in column(result, "error").values())
    assert {messages[-1]["role"] for messages in sent(stub)} == {"user"}


def test_a_simulated_users_pause_is_not_cached(project, serve):
    stub = serve(claude([(FIRST, "pause_turn")]))
    project.suite(grader=judge(stub, "anthropic"), tests=[asks("go", user={"instructions": "Ask."})])
    assert project.run().cases[0]["error_class"] == "user_failed"
    stub.respond = lambda _: anthropic_reply(STOP)
    assert project.run().code == 0


def test_accept_stop_reasons_takes_a_pause_for_the_end(project, serve):
    stub = serve(claude(TWO_PAUSES))
    write(project, stub, provider={"accept_stop_reasons": ["pause_turn"]})
    (case,) = project.run().cases
    assert (case["output"], case["stop_reason"], len(stub.requests)) == ("Bells ", "pause_turn", 1)
    write(project, stub)
    assert (project.run().cases[0]["output"], len(stub.requests)) == (ANSWER, 3)
