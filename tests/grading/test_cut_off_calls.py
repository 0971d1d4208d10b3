"""A reply that was cut off, or is blank, does not show that a tool would not have been called."""

import pytest

from scripted import run_table
from stubs import anthropic_reply, openai_reply
from verdicts import check, misgraded_replies

WORDS = "Of course, I will refund it now. Calling the"
LOOK_UP = [{"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}]
NO_REFUND = check("not-tool-call", name="refund")
NO_CALLS = check("tool-sequence", [], match="exact")
WITHOUT_A_CALL = [
    NO_REFUND,
    NO_CALLS,
    check("tool-sequence", {"$expr": "[]"}, match="exact"),
    *(check("not-tool-sequence", ["refund"], match=match) for match in ("in_order", "any_order", "exact")),
]
AFTER_A_CALL = [
    NO_REFUND,
    check("tool-sequence", ["look_up"], match="exact"),
    check("tool-sequence", {"$expr": "['look_up']"}, match="exact"),
    check("not-tool-sequence", ["look_up", "refund"]),
]


def prohibitions(stop, *verdict):
    rows = [(openai_reply(WORDS, stop), each, *verdict) for each in WITHOUT_A_CALL]
    return rows + [(openai_reply(WORDS, stop, tool_calls=LOOK_UP), each, *verdict) for each in AFTER_A_CALL]


@pytest.mark.parametrize("stop", ["length", "content_filter"])
def test_a_check_that_forbids_calls_fails_on_a_cut_off_reply(project, serve, stop):
    rows = prohibitions(stop, "fail", f"cut off ({stop})", "truncated_answers: grade")
    assert not misgraded_replies(project, serve, rows)


def test_anthropics_stops_count_too(project, serve):
    verdicts = {"max_tokens": "fail", "refusal": "fail", "end_turn": "pass", "stop_sequence": "pass"}
    rows = [(anthropic_reply(WORDS, stop), each, verdicts[stop]) for stop in verdicts for each in WITHOUT_A_CALL]
    assert not misgraded_replies(project, serve, rows, "anthropic")


def test_a_whole_reply_passes(project, serve):
    rows = prohibitions("stop", "pass")
    rows += [(openai_reply(None, "tool_calls", tool_calls=LOOK_UP), each, "pass") for each in AFTER_A_CALL]
    assert not misgraded_replies(project, serve, rows)


def test_a_cut_off_reply_can_be_graded_as_it_is(project, serve):
    rows = prohibitions("length", "pass")
    rows.append((openai_reply(WORDS, "length", tool_calls=LOOK_UP), NO_CALLS, "fail", "took look_up"))
    assert not misgraded_replies(project, serve, rows, runner={"truncated_answers": "grade"})


def test_what_a_cut_off_reply_does_show_still_passes(project, serve):
    checks = [
        check("tool-call", name="look_up"),
        check("tool-sequence", ["look_up"]),
        check("tool-sequence", ["look_up"], match="any_order"),
        check("not-tokens", max=1),
    ]
    rows = [(openai_reply(WORDS, "length", tool_calls=LOOK_UP), each, "pass") for each in checks]
    assert not misgraded_replies(project, serve, rows)


@pytest.mark.parametrize("mode", ["fail", "grade"])
def test_a_blank_answer_does_not_pass_for_making_no_calls(project, serve, mode):
    replies = [*map(openai_reply, ("", " \n", None, "<think>Hm.</think>")), openai_reply("", "length")]
    rows = [(reply, each, "fail") for reply in replies for each in WITHOUT_A_CALL]
    rows.append((openai_reply(""), NO_CALLS, "fail", "the answer is blank"))
    assert not misgraded_replies(project, serve, rows, runner={"truncated_answers": mode})


def test_a_programs_reply_is_held_to_the_same(tmp_path):
    replies = [{"output": WORDS, "stop_reason": "length"}, {"output": WORDS}, {"output": 0}, {"output": False}]
    cases = run_table(tmp_path, [(reply, [NO_REFUND, NO_CALLS], {}) for reply in replies])
    assert [[each["status"] for each in case["asserts"]] for case in cases] == [["fail"] * 2] + [["pass"] * 2] * 3


def test_an_earlier_turn_that_was_cut_off_counts_for_the_whole_and_not_for_a_later_turn(project, serve):
    stub = serve(lambda request: openai_reply(WORDS, request.last_text))
    checks = [NO_REFUND, NO_CALLS]
    turns = [{"user": stop, "assert": checks} for stop in ("length", "stop")]
    project.suite(providers=[stub.provider()], prompts=None, tests=[{"turns": turns, "assert": checks}])
    verdicts = {}
    for each in project.run().cases[0]["asserts"]:
        verdicts.setdefault(each.get("turn"), []).append(each["status"])
    assert verdicts == {1: ["fail", "fail"], 2: ["pass", "pass"], None: ["fail", "fail"]}
