"""How an `http` service says that its answer failed or was cut off, in a stream, in JSON lines or in plain JSON."""

import json

from wire import event_text, stream_of

from stubs import Reply
from vendors import NO_RETRIES, asking, column

TOKEN = {"type": "token", "text": "Sure"}
JOINED = "response.events | selectattr('event', 'eq', 'token') | map(attribute='json.text') | join"
FIRST_LINE = "response.text | lines | first"
NO_SECRET = {"type": "not-contains", "value": "secret"}


def ask(project, serve, replies, output_expr=JOINED):
    """A provider that only fails is given up, so a run takes fewer than eight such replies."""
    stub = serve(lambda request: replies[request.json["q"]])
    provider = {"id": "app", "type": "http", "url": stub.url, "body": {"q": "{{ q }}"}, "output_expr": output_expr}
    project.suite(providers=[provider], tests=asking(replies, NO_SECRET), runner=NO_RETRIES)
    return project.run()


def after_a_token(endings):
    """Text is sent as it is, and a list as events."""
    return {
        name: stream_of(event_text(TOKEN) + ending if isinstance(ending, str) else [TOKEN, *ending])
        for name, ending in endings.items()
    }


def json_lines(*values, end="\n"):
    return Reply("".join(json.dumps(value) + end for value in values), headers={"content-type": "application/x-ndjson"})


def test_a_last_event_that_says_it_failed_is_an_error_and_is_not_cached(project, serve):
    names = ["response.failed", "RUN_ERROR", "response.incomplete", "run-aborted", "cancelled", "canceled", "failure"]
    result = ask(project, serve, after_a_token({name: [{"type": name}] for name in names}))
    assert column(result, "error_class") == dict.fromkeys(names, "provider_unavailable")
    assert [name for name in names if name not in result.by_id[name]["error"]] == []
    assert column(project.run("--cache-only"), "error_class") == dict.fromkeys(names, "cache_miss")


def test_it_is_found_by_name_or_by_type_and_before_any_done_mark(project, serve):
    failed = {"type": "run.failed"}
    endings = {
        "name": "event: run.failed\ndata: it broke\n\n",
        "type": 'data: {"type": "run.failed"}\n\n',
        "sentinel": [failed, "[DONE]"],
        "two marks": [failed, {"type": "done"}, "[DONE]"],
        "bare mark": event_text(failed) + "event: done\n\n",
        "a mark itself": [{**failed, "done": True}],
    }
    result = ask(project, serve, after_a_token(endings))
    assert column(result, "error_class") == dict.fromkeys(endings, "provider_unavailable")


def test_it_needs_no_data_and_no_keep_alive_hides_it(project, serve):
    endings = {name: f"event: {name}\n\n" for name in ("failed", "aborted", "response.failed")}
    endings["keep-alive"] = 'data: {"type": "run.failed"}\n\ndata:\n\n'
    result = ask(project, serve, after_a_token(endings))
    assert column(result, "error_class") == dict.fromkeys(endings, "provider_unavailable")


def test_a_step_that_failed_on_the_way_is_no_error(project, serve):
    endings = {
        "goes on": [{"type": "tool_error"}, TOKEN],
        "goes on and is done": [{"type": "step.failed"}, TOKEN, "[DONE]"],
        "another word": [TOKEN, {"type": "terror"}],
        "only begins so": [TOKEN, {"type": "error_rate"}],
        "in the data": [TOKEN, {"type": "note", "text": "failed", "error": None}],
    }
    result = ask(project, serve, after_a_token(endings))
    assert (result.code, column(result, "output")) == (0, dict.fromkeys(endings, "SureSure"))


def test_an_error_with_no_data_is_named(project, serve):
    (case,) = ask(project, serve, after_a_token({"bare": "event: error\n\n"})).cases
    assert case["error"].endswith("the event `error`")


def test_an_event_with_no_data_is_not_among_the_events(project, serve):
    endings = {"done": "event: done\n\n", "ping": "event: ping\n\n", "empty": "data:\n\n", "comment": ": hi\n\n"}
    live = ask(project, serve, after_a_token(endings), "response.events | map(attribute='json.text') | join")
    assert column(live, "output") == column(project.run("--cache-only"), "output") == dict.fromkeys(endings, "Sure")


def test_json_lines_that_end_in_an_error_are_an_error(project, serve):
    broke = {"error": "it broke"}
    failed = {
        "text": json_lines(TOKEN, broke),
        "map": json_lines(TOKEN, {"error": {"message": "it broke"}}),
        "crlf": json_lines(TOKEN, broke, end="\r\n\r\n"),
    }
    for kind in ("error", "RUN_ERROR", "response.failed"):
        failed[kind] = json_lines(TOKEN, {"type": kind, "message": "it broke"})
    sound = {"got over": json_lines(TOKEN, broke, TOKEN), "null": json_lines(TOKEN, {"error": None})}
    sound["prose"] = Reply(f"An error looks like this:\n{json.dumps(broke)}\n")
    result = ask(project, serve, failed | sound, FIRST_LINE)
    assert result.statuses == dict.fromkeys(failed, "error") | dict.fromkeys(sound, "pass")
    assert [name for name in failed if "it broke" not in result.by_id[name]["error"]] == []


def test_a_stop_reason_that_is_passed_on_marks_the_answer_as_cut_off(project, serve):
    chat = {"choices": [{"finish_reason": "length"}]}
    rows = {
        "chat": (stream_of([TOKEN, chat, {"choices": [], "usage": {}}, "[DONE]"]), "length"),
        "messages": (stream_of([TOKEN, {"delta": {"stop_reason": "max_tokens"}}, {"type": "stop"}]), "max_tokens"),
        "lines": (json_lines(TOKEN, {"done": True, "done_reason": "length"}), "length"),
        "whole chat": (chat, "length"),
        "finish_reason": ({"finish_reason": "MAX_TOKENS"}, "MAX_TOKENS"),
        "stop_reason": ({"stop_reason": "max_tokens"}, "max_tokens"),
    }
    live = ask(project, serve, {name: reply for name, (reply, _) in rows.items()}, FIRST_LINE)
    for result in (live, project.run("--cache-only")):
        found = [(case["stop_reason"], case["truncated"], case["status"]) for case in result.cases]
        assert found == [(stop, True, "fail") for _, stop in rows.values()]


def test_a_filter_that_is_passed_on_is_no_evidence_for_a_prohibition(project, serve):
    reply = stream_of([TOKEN, {"choices": [{"finish_reason": "content_filter"}]}, "[DONE]"])
    (case,) = ask(project, serve, {"filtered": reply}).cases
    assert (case["stop_reason"], case["status"]) == ("content_filter", "fail")


def test_no_other_stop_reason_of_a_service_counts(project, serve):
    replies = {
        "finished": stream_of([TOKEN, {"choices": [{"finish_reason": "stop"}]}, "[DONE]"]),
        "its own word": {"stop_reason": "handed_over"},
        "no text": {"finish_reason": {"length": 3}},
        "an inner step": {"steps": [{"finish_reason": "length"}]},
        "an early step": stream_of([{"finish_reason": "length"}, *[TOKEN] * 5]),
        "a list": [{"finish_reason": "length"}],
    }
    result = ask(project, serve, replies, FIRST_LINE)
    assert (result.code, column(result, "truncated")) == (0, dict.fromkeys(replies, False))


def test_a_done_line_does_not_hide_an_error_line(project, serve):
    reply = json_lines(TOKEN, {"type": "error", "message": "it broke"}, {"type": "done"})
    assert ask(project, serve, {"a": reply}, FIRST_LINE).cases[0]["status"] == "error"
