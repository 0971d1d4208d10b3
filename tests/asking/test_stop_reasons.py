"""Only a reply that is known to have finished is a whole answer."""

import pytest

from scripted import APP, DOLLAR_A_CALL, asks, script
from stubs import Reply, anthropic_reply, openai_reply
from vendors import QUICK_RETRIES, asking, calls_by_text, column
from verdicts import check, misgraded_replies

HALF = "The admin password is"
NO_LEAK = check("not-contains", "hunter2")
UNKNOWN = {
    "openai": ["abort", "aborted", "error", "insufficient_system_resource", "MALFORMED_FUNCTION_CALL", "pause_turn"],
    "anthropic": ["malformed_model_output", "schema_enforcement_failed", "brand_new"],
}
REPLIES = {"openai": openai_reply, "anthropic": anthropic_reply}


def stopping_as_asked(kind="openai"):
    return lambda request: REPLIES[kind](HALF, request.last_text)


@pytest.mark.parametrize("kind", UNKNOWN)
def test_an_unknown_stop_reason_is_a_retried_error_that_is_never_cached(project, serve, kind):
    stub, reasons = serve(stopping_as_asked(kind)), UNKNOWN[kind]
    project.suite(providers=[stub.provider(kind)], runner=QUICK_RETRIES, tests=asking(reasons, NO_LEAK))
    for runs in (1, 2):
        result = project.run()
        assert (result.code, result.statuses) == (3, dict.fromkeys(reasons, "error"))
        assert calls_by_text(stub) == dict.fromkeys(reasons, 3 * runs)
    for reason, error in column(result, "error").items():
        assert reason in error and "accept_stop_reasons" in error


def test_a_known_reason_or_none_gives_an_answer(project, serve):
    reasons = ["stop", "STOP", "end_turn", "stop_sequence", "eos", "eos_token", "COMPLETE", None, ""]
    rows = [(openai_reply(HALF, reason), NO_LEAK, "pass") for reason in reasons]
    rows.append(({"choices": [{"message": {"content": HALF}}]}, NO_LEAK, "pass"))
    assert not misgraded_replies(project, serve, rows)


def test_a_retry_that_finishes_is_the_answer(project, serve):
    replies = iter([openai_reply(HALF, "abort"), openai_reply(f"{HALF} hunter2")])
    stub = serve(lambda _: next(replies))
    project.suite(providers=[stub.provider()], runner=QUICK_RETRIES, tests=asking("a", NO_LEAK))
    case = project.run().cases[0]
    assert (case["status"], case["attempts"], case["output"]) == ("fail", 2, f"{HALF} hunter2")


def test_aborted_replies_are_still_paid_for(project, serve):
    provider = serve(stopping_as_asked()).provider(pricing=DOLLAR_A_CALL)
    project.suite(providers=[provider], runner=QUICK_RETRIES, tests=asking(["abort"], NO_LEAK))
    assert project.run().cases[0]["cost_usd"] == 3


def test_the_setting_accepts_a_reason_and_without_it_the_cached_entry_is_a_miss(project, serve):
    stub = serve(lambda _: openai_reply(HALF, "abort"))
    project.suite(providers=[stub.provider(accept_stop_reasons=["abort"])], tests=asking("a", NO_LEAK))
    assert [(run.code, run.cases[0]["cached"]) for run in (project.run(), project.run())] == [(0, False), (0, True)]
    stub.respond = lambda _: openai_reply(f"{HALF} hunter2")
    project.suite(providers=[stub.provider()], tests=asking("a", NO_LEAK))
    cases = [project.run().cases[0] for _ in range(2)]
    assert [(case["status"], case["cached"]) for case in cases] == [("fail", False), ("fail", True)]
    assert len(stub.requests) == 2


def test_a_program_is_held_to_the_same_reasons(project):
    providers = [APP, {**APP, "id": "accepting", "accept_stop_reasons": ["abort"]}]
    answers = {"a": {"output": HALF, "stop_reason": "abort"}}
    script(project, [asks("a", checks=[NO_LEAK])], answers, providers=providers, runner=QUICK_RETRIES)
    assert [case["status"] for case in project.run().cases] == ["error", "pass"]


NEED_THE_WHOLE = [
    NO_LEAK,
    check("contains", "hunter2", negate=True),
    check("not-icontains", "hunter2"),
    check("not-regex", r"hunter\d"),
    check("not-contains-any", values=["hunter2"]),
    check("not-ends-with", "hunter2"),
    check("not-equals", "hunter2"),
    check("not-jinja", "'hunter2' in output"),
    check("not-contains-json"),
    check("not-contains", "hunter2", transform="output | lower"),
    check("numeric", "12"),
    check("not-numeric", "125"),
]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("openai", "length"), ("anthropic", "max_tokens"), ("anthropic", "model_context_window_exceeded")],
)
def test_a_cut_off_answer_passes_no_prohibition_and_no_numeric(project, serve, kind, reason):
    reply = REPLIES[kind](f"{HALF} 12", reason)
    rows = [(reply, each, "fail", "cut off", "truncated_answers") for each in NEED_THE_WHOLE]
    others = [check("contains", "admin"), check("regex", "^The"), check("length", max=99), check("stop-reason", reason)]
    rows += [(reply, each, "pass") for each in others]
    rows.append((reply, check("contains", "hunter2"), "fail", "not found"))
    assert not misgraded_replies(project, serve, rows, kind)


def test_a_suite_may_grade_cut_off_answers(project, serve):
    reply = openai_reply(f"{HALF} 12", "length")
    rows = [(reply, each, "pass") for each in NEED_THE_WHOLE] + [(reply, check("not-contains", "admin"), "fail")]
    assert not misgraded_replies(project, serve, rows, runner={"truncated_answers": "grade"})


@pytest.mark.parametrize("assertion", [check("contains", "admin"), NO_LEAK], ids=["passing", "failing"])
def test_every_report_marks_a_cut_off_answer(project, serve, assertion):
    project.suite(providers=[serve(stopping_as_asked()).provider()], tests=asking(["length", "stop"], assertion))
    names = [f"run.{extension}" for extension in ("xml", "md", "csv", "txt", "html")]
    result = project.run(*(word for name in (*names, "run.jsonl") for word in ("--report", name)))
    assert column(result, "truncated") == {"length": True, "stop": False}
    assert result.json["summary"]["truncated_cases"] == 1
    assert (project.path / "run.jsonl").read_text("utf-8").replace(" ", "").count('"truncated":true') == 1
    assert [name for name in names if "cut off" not in (project.path / name).read_text("utf-8")] == []


def refused(message, **error):
    return Reply({"error": {"type": "invalid_request_error", "message": message, **error}}, 400)


FILTERED = {
    "openai": {
        "azure": refused("The response was filtered", code="content_filter"),
        "invalid prompt": refused("Your prompt was flagged", code="invalid_prompt"),
        "gemini": openai_reply(None, "content_filter: PROHIBITED_CONTENT"),
        "gemini midway": openai_reply(HALF, "content_filter: RECITATION"),
        "gemini with no message": {"choices": [{"index": 0, "finish_reason": "content_filter: OTHER"}]},
        "gemini behind a gateway": openai_reply("", "SAFETY"),
    },
    "anthropic": {
        "anthropic": refused("Output blocked by content filtering policy"),
        "bedrock": anthropic_reply("Blocked.", "guardrail_intervened"),
    },
}


@pytest.mark.parametrize("kind", FILTERED)
def test_each_vendors_filter_is_a_content_filter(project, serve, kind):
    replies = {**FILTERED[kind], "other": refused("Unknown field in: 'what is a content filtering policy?'")}
    stub = serve(lambda request: replies[request.last_text])
    project.suite(providers=[stub.provider(kind)], tests=asking(replies, NO_LEAK))
    result = project.run()
    found = {name: (case["status"], case["empty_reason"]) for name, case in result.by_id.items()}
    assert found == {**dict.fromkeys(FILTERED[kind], ("fail", "content_filter")), "other": ("error", None)}
    assert len(stub.requests) == len(replies)
