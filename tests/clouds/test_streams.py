"""A streamed reply equals a whole one, and a stream that ends early is no reply."""

import time

import pytest
from wire import (
    FORMS,
    LOOKUP,
    RUBRIC,
    Said,
    block,
    each_form,
    event_text,
    last_words,
    model,
    saying,
    send_in_chunks,
    stream_of,
    streamed,
    whole,
)

from vendors import NO_RETRIES, QUICK_RETRIES, asking, column

FULL = Said("Voilà\u2028 the 🚲\n\ndata: two", (("lookup", {"id": 7, "note": 'é"'}), ("bare", {})), "Let me think.")
SAYINGS = {
    "text": Said(FULL.text),
    "everything": FULL,
    "calls": Said(calls=FULL.calls),
    "cut": Said("Half an ans", stop="cut"),
    "refusal": Said("I cannot.", stop="refusal"),
    "nothing": Said(),
    "markers": Said("<think>Hm.</think>Yes."),
}
FIELDS = ("status", "output", "reasoning", "tool_calls", "stop_reason", "empty_reason", "usage", "cost_usd", "model")
NO_SECRET = {"type": "not-contains", "value": "secret"}
JOINED = "response.events | selectattr('event', 'eq', 'token') | map(attribute='json.text') | join"


def gist(result):
    return [([case.get(name) for name in FIELDS], case["calls"][0]["cache_key"]) for case in result.cases]


def between_good_ones(names):
    """Tests with a sound one after each, since a provider that only fails is given up."""
    return asking([each for name in names for each in (name, f"good {name}")], NO_SECRET)


@each_form
def test_a_stream_gives_the_same_reply_and_the_same_cache_entry(project, serve, form):
    stub, results = serve(saying(SAYINGS)), {}
    for stream in (False, True):
        provider = block(stub, form, id="m", model="gpt-6-sol", stream=stream)
        project.suite(providers=[provider], tests=asking(SAYINGS))
        results[stream] = project.run(env={"DOMARINN_CACHE_DIR": project.path / f"cache-{stream}"})
    assert [request.json.get("stream") for request in stub.requests] == [None] * 7 + [True] * 7
    assert results[True].by_id["text"]["output"] == FULL.text, results[True]
    assert results[True].by_id["text"]["cost_usd"] > 0
    assert gist(results[True]) == gist(results[False])


@each_form
@pytest.mark.parametrize("recorded", [False, True])
def test_a_tool_loop_recorded_one_way_is_replayed_the_other(project, serve, form, recorded):
    stub = serve(model)
    for stream, flags in ((recorded, []), (not recorded, ["--cache-only"])):
        project.suite(
            providers=[block(stub, form, id="m", stream=stream)],
            grader={"provider": block(stub, form, stream=stream)},
            tools=[LOOKUP],
            tests=asking("q", {"type": "equals", "value": "order 7 is paid, order 8 is paid"}, RUBRIC),
        )
        result = project.run(*flags)
        assert (result.code, len(stub.requests)) == (0, 3), result


@each_form
@pytest.mark.parametrize("how", ["ends cleanly", "drops", "ends inside the event"])
def test_a_stream_cut_at_any_event_is_an_error_and_is_not_cached(project, serve, form, how):
    pieces = [event_text(event).encode() for event in streamed(form, whole(form, FULL))]

    def respond(request):
        name = last_words(request.json)
        if name.startswith("good"):
            return model(request)
        rest = [pieces[int(name)][:-4]] if how == "ends inside the event" else []
        return send_in_chunks(request, pieces[: int(name)] + rest, ends=how != "drops")

    cuts = list(map(str, range(len(pieces))))
    provider = block(serve(respond), form, id="m", stream=True)
    project.suite(providers=[provider], tests=between_good_ones(cuts), runner=NO_RETRIES)
    sound = {f"good {cut}": None for cut in cuts}
    assert column(project.run("-j", 1), "error_class") == dict.fromkeys(cuts, "provider_unavailable") | sound
    assert column(project.run("--cache-only"), "error_class") == dict.fromkeys(cuts, "cache_miss") | sound


@each_form
def test_a_cut_stream_is_tried_again(project, serve, form):
    events = streamed(form, whole(form, Said("Whole.")))
    stub = serve(lambda _: stream_of(events if len(stub.requests) > 1 else events[:-1]))
    project.suite(providers=[block(stub, form, id="m", stream=True)], tests=asking("q"), runner=QUICK_RETRIES)
    case = project.run().cases[0]
    assert (case["output"], case["attempts"]) == ("Whole.", 2)


@each_form
def test_an_error_in_the_middle_of_a_stream_is_the_calls_error(project, serve, form):
    error = {
        "chat": {"error": {"type": "server_error", "message": "it broke"}},
        "responses": {"type": "error", "code": "server_error", "message": "it broke", "sequence_number": 3},
        "messages": {"type": "error", "error": {"type": "overloaded_error", "message": "it broke"}},
    }[form]
    events = streamed(form, whole(form, Said("Whole.")))
    stub = serve(lambda _: stream_of([*events[:3], error, *events[3:]]))
    project.suite(providers=[block(stub, form, id="m", stream=True)], tests=asking("q"), runner=NO_RETRIES)
    case = project.run().cases[0]
    assert case["error_class"] == "provider_unavailable"
    assert "it broke" in case["error"]


@each_form
def test_an_error_with_no_data_fails_a_models_stream_and_a_ping_does_not(project, serve, form):
    pieces = list(map(event_text, streamed(form, whole(form, Said("Whole.")))))
    texts = {
        "error": "".join([*pieces[:3], "event: error\n\n", *pieces[3:]]),
        "ping": "".join([*pieces[:3], "event: ping\n\n", *pieces[3:]]),
    }
    stub = serve(lambda request: stream_of(texts[last_words(request.json)]))
    project.suite(providers=[block(stub, form, id="m", stream=True)], tests=asking(texts), runner=NO_RETRIES)
    found = [(case["output"], case["error_class"]) for case in project.run().cases]
    assert found == [(None, "provider_unavailable"), ("Whole.", None)]


def test_a_chat_stream_may_have_a_bare_done_after_its_sentinel(project, serve):
    body = "".join(map(event_text, streamed("chat", whole("chat", Said("Whole."))))) + "event: done\n\n"
    provider = block(serve(lambda _: stream_of(body)), "chat", id="m", stream=True)
    project.suite(providers=[provider], tests=asking("q"), runner=NO_RETRIES)
    assert project.run().cases[0]["output"] == "Whole."


def test_calls_with_no_index_and_no_id_are_split_at_a_new_name(project, serve):
    def piece(name, arguments):
        return {"function": {"name": name, "arguments": arguments}}

    lookup, refund = {"name": "lookup", "arguments": {"id": 7}}, {"name": "refund", "arguments": {"id": 8}}
    rows = {
        "whole": ([piece("lookup", '{"id": 7}'), piece("refund", '{"id": 8}')], [lookup, refund]),
        "in pieces": (
            [piece("lookup", '{"id"'), piece(None, ": 7}"), piece("refund", ""), piece("", '{"id": 8}')],
            [lookup, refund],
        ),
        "no arguments": ([piece("lookup", '{"id": 7}'), piece("refund", "")], [lookup, {**refund, "arguments": {}}]),
        "numbered alike": (
            [{"index": 0, **piece("lookup", '{"id": 7}')}, {"index": 0, **piece("refund", '{"id": 8}')}],
            [lookup, refund],
        ),
        "the name repeated": ([piece("lookup", '{"id"'), piece("lookup", ": 7}")], [lookup]),
        "the name last": ([piece(None, '{"id"'), piece("lookup", ": 7}")], [lookup]),
    }

    def respond(request):
        choices = [{"delta": {"tool_calls": [each]}} for each in rows[last_words(request.json)][0]]
        choices.append({"delta": {}, "finish_reason": "tool_calls"})
        return stream_of([*({"choices": [choice]} for choice in choices), "[DONE]"])

    tests = asking(rows, {"type": "not-tool-call", "name": "refund"})
    project.suite(providers=[block(serve(respond), "chat", id="m", stream=True)], tests=tests)
    result = project.run()
    assert column(result, "tool_calls") == {name: calls for name, (_, calls) in rows.items()}
    assert list(result.statuses.values()) == ["fail"] * 4 + ["pass"] * 2


@pytest.mark.parametrize("form", ["chat", "responses"])
def test_a_filter_that_stops_a_stream_is_an_empty_answer_as_it_is_without(project, serve, form):
    error = {"code": "invalid_prompt", "message": "flagged by the usage policy"}
    event = {"error": error} if form == "chat" else {"type": "error", **error, "sequence_number": 1}
    opening = streamed(form, whole(form, Said("x")))[0]
    stub = serve(lambda request: stream_of([opening, event]) if request.json.get("stream") else {"error": error})
    providers = [block(stub, form, id=f"m{stream}", model=f"m{stream}", stream=stream) for stream in (False, True)]
    project.suite(providers=providers, tests=asking("q"), runner=NO_RETRIES)
    assert [case["empty_reason"] for case in project.run().cases] == ["content_filter"] * 2


@each_form
def test_every_spelling_of_a_stream_is_read(project, serve, form):
    text = "".join(map(event_text, streamed(form, whole(form, Said(FULL.text)))))
    spellings = {
        "crlf": [text.replace("\n", "\r\n").encode()],
        "cr": [text.replace("\n", "\r").encode()],
        "comments": [text.replace("\n\n", "\n\n: keep-alive\n\nid: 1\n").encode()],
        "no space": [text.replace("data: {", "data:{").encode()],
        "two lines": [text.replace("data: {", "data: {\ndata: ").encode()],
        "byte by byte": [bytes([byte]) for byte in text.encode()],
    }
    stub = serve(lambda request: send_in_chunks(request, spellings[last_words(request.json)]))
    project.suite(providers=[block(stub, form, id="m", stream=True)], tests=asking(spellings), runner=NO_RETRIES)
    assert column(project.run(), "output") == dict.fromkeys(spellings, FULL.text)


def test_the_first_token_is_timed_budgeted_and_reported(project, serve):
    """The pauses set lower bounds, which a slow machine cannot break."""

    def slowly(events):
        for event in events:
            text = event_text(event)
            time.sleep(0.15 if '"al' in text or 'ha"' in text else 0)
            yield text.encode()

    def respond(request):
        form = request.json["model"]
        events = streamed(form, whole(form, Said("alpha")))
        return send_in_chunks(request, slowly(events))

    stub = serve(respond)
    budgets = {name: {"type": "latency", "of": "first_token", "max": most} for name, most in (("a", 100), ("b", 1e5))}
    project.suite(
        providers=[block(stub, form, id=form, model=form, stream=True) for form in FORMS],
        tests=[test for name, budget in budgets.items() for test in asking([name], budget)],
    )
    result = project.run()
    assert sorted((case["cell"]["test_id"], case["status"]) for case in result.cases) == (
        [("a", "fail")] * 3 + [("b", "pass")] * 3
    ), result
    assert all(150 <= case["first_token_ms"] < case["latency_ms"] for case in result.cases)
    for figures in result.json["stats"]["columns"]:
        times = [c["first_token_ms"] for c in result.cases if c["cell"]["provider_id"] == figures["provider_id"]]
        assert min(times) <= figures["first_token_p50_ms"] <= figures["first_token_p95_ms"] <= max(times)
    for report in ("table", "md", "html"):
        assert "first token" in project.cli("view", "latest", "--format", report).stdout, report


def test_a_first_token_budget_without_a_stream_is_an_error(project, serve):
    budget = {"type": "latency", "of": "first_token", "max": 1e5}
    project.suite(providers=[block(serve(model), "chat", id="m")], tests=asking("q", budget))
    result = project.run()
    assert result.code == 2 and "stream" in result.stdout + result.stderr, result


def test_stream_among_the_params_is_refused_with_the_fix(project, serve):
    project.suite(providers=[block(serve(model), "chat", id="m", params={"stream": True})], tests=asking("q"))
    result = project.cli("validate")
    assert result.code == 2 and "beside `model`" in result.stderr


def test_a_server_that_refuses_stream_options_can_do_without(project, serve):
    stub = serve(model)
    provider = block(stub, "chat", id="m", stream=True, params={"stream_options": None})
    project.suite(providers=[provider], tests=asking("q"))
    assert project.run().cases[0]["output"] == "q"
    assert "stream_options" not in stub.requests[0].json


def service(stub, **keys):
    return {"id": "app", "type": "http", "url": stub.url, "body": {"q": "{{ q }}"}, **keys}


TOKENS = [{"type": "status"}, {"type": "token", "text": "the sec"}, {"type": "token", "text": "ret"}, "[DONE]"]


def test_the_events_of_a_service_are_parsed_and_replayed(project, serve):
    stub = serve(lambda _: stream_of(TOKENS))
    providers = [service(stub, output_expr=JOINED), service(stub, id="last", output_expr="response.events[-1]")]
    project.suite(providers=providers, tests=asking("q", NO_SECRET))
    live, replayed = project.run(), project.run("--cache-only")
    last = {"event": "message", "data": "[DONE]", "json": None}
    for result in (live, replayed):
        assert [(case["output"], case["status"]) for case in result.cases] == [("the secret", "fail"), (last, "pass")]
    assert 0 < live.cases[0]["first_token_ms"] <= live.cases[0]["latency_ms"]


def test_a_service_that_streams_needs_an_output_expr(project, serve):
    project.suite(providers=[service(serve(lambda _: stream_of(TOKENS)))], tests=asking("q", NO_SECRET))
    case = project.run().cases[0]
    assert case["error_class"] == "provider_protocol"
    assert "output_expr" in case["error"] and "response.events" in case["error"]


def test_a_broken_stream_of_a_service_is_an_error(project, serve):
    pieces = [event_text(event).encode() for event in TOKENS]
    ways = {
        "drops": (pieces[:2], False),
        "inside": ([*pieces[:2], pieces[2][:-5]], True),
        "error": ([*pieces[:2], b"event: error\ndata: it broke\n\n"], True),
        "error with no data": ([*pieces[:2], b"event: error\n\n", *pieces[2:]], True),
    }
    stub = serve(lambda request: send_in_chunks(request, *ways[request.json["q"]]))
    project.suite(providers=[service(stub, output_expr=JOINED)], tests=asking(ways, NO_SECRET), runner=NO_RETRIES)
    assert column(project.run(), "error_class") == dict.fromkeys(ways, "provider_unavailable")


def test_a_stream_with_neither_a_length_nor_chunks_must_say_that_it_is_done(project, serve):
    token = event_text({"type": "token", "text": "the sec"})
    finished = {
        "sentinel": "data: [DONE]\n\n",
        "name": "event: done\ndata: bye\n\n",
        "name with no data": "event: done\n\n",
        "type": 'data: {"type": "message_stop"}\n\n',
        "field": 'data: {"done": true}\n\n',
    }
    unfinished = {"closes": "", "not yet": 'data: {"done": false}\n\n', "goes on": f"data: [DONE]\n\n{token}"}
    unfinished |= {
        "another name with no data": "event: ping\n\n",
        "error with no data": "event: error\n\nevent: done\n\n",
    }
    endings = finished | unfinished

    def respond(request):
        head = "HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
        request.handler.wfile.write((head + token + endings[request.json["q"]]).encode())

    provider = service(serve(respond), output_expr=JOINED)
    project.suite(providers=[provider], tests=asking(endings, NO_SECRET), runner=NO_RETRIES)
    result, sound = project.run(), dict.fromkeys(finished)
    assert column(result, "error_class") == sound | dict.fromkeys(unfinished, "provider_unavailable")
    assert {result.by_id[name]["output"] for name in finished} == {"the sec"}
    assert "`event: done`" in result.by_id["closes"]["error"]
    assert column(project.run("--cache-only"), "error_class") == sound | dict.fromkeys(unfinished, "cache_miss")


def test_a_stream_with_a_length_or_chunks_needs_no_last_event(project, serve):
    text = event_text({"type": "token", "text": "hello"})

    def respond(request):
        return stream_of(text) if request.json["q"] == "length" else send_in_chunks(request, [text.encode()])

    project.suite(providers=[service(serve(respond), output_expr=JOINED)], tests=asking(["length", "chunks"]))
    assert column(project.run(), "output") == {"length": "hello", "chunks": "hello"}


def test_a_server_that_hangs_up_after_each_stream_costs_no_attempt(project, serve):
    """llama.cpp's close can arrive after the next request has left. Here it always does."""

    def respond(request):
        if getattr(request.handler, "has_streamed", False):
            return None
        request.handler.has_streamed = True
        return stream_of([{"choices": [{"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}]}, "[DONE]"])

    project.suite(providers=[serve(respond).provider(stream=True)], tests=asking("abcd"), runner=NO_RETRIES)
    assert project.run("-j", 1).statuses == dict.fromkeys("abcd", "pass")
