"""An agent's `messages` may start with the turns that it was sent. Those are not its own steps."""

import pytest
from actors import path_of, said_in, turns, verdicts_of


def user(words):
    return {"role": "user", "content": words}


def says(words):
    return {"role": "assistant", "content": words}


def used(name, call_id="c1"):
    made = {"id": call_id, "type": "function", "function": {"name": name, "arguments": '{"id": 88}'}}
    result = {"role": "tool", "tool_call_id": call_id, "content": "ok"}
    return [{"role": "assistant", "content": None, "tool_calls": [made]}, result]


def used_in_blocks(name):
    return [
        says([{"type": "tool_use", "id": "t1", "name": name, "input": {"id": 88}}]),
        user([{"type": "tool_result", "tool_use_id": "t1", "content": "ok"}]),
    ]


SYSTEM = {"role": "system", "content": "Be brief."}
FIRST, AGAIN, WRAPPED = user("Where is 88?"), user("Check again."), user("Context: none\nCheck again.")
EARLIER = [FIRST, *used("track"), says("At the depot.")]
SHOTS = [user("Where is 1?"), says("In the van.")]
DONE = says("Done.")
# What stands before the agent's own steps, when it was sent EARLIER and AGAIN.
OPENINGS = {
    "nothing": [],
    "the last turn": [AGAIN],
    "the whole transcript": [*EARLIER, AGAIN],
    "its own system prompt": [SYSTEM, *EARLIER, AGAIN],
    "few-shot turns": [SYSTEM, *SHOTS, *EARLIER, AGAIN],
    "few-shot turns and wrapped": [SYSTEM, *SHOTS, *EARLIER, WRAPPED],
    "wrapped": [*EARLIER, WRAPPED],
    "the last turn, wrapped": [SYSTEM, WRAPPED],
    "all wrapped": [user("Context: none\nWhere is 88?"), *EARLIER[1:], WRAPPED],
    "new ids": [FIRST, *used("track", "other"), EARLIER[-1], AGAIN],
    "in blocks": [FIRST, *used_in_blocks("track"), EARLIER[-1], user([{"type": "text", "text": "Check again."}])],
    "without the calls": [FIRST, EARLIER[-1], AGAIN],
    "a window": [EARLIER[-1], AGAIN],
    "a summary": [user("Summary: 88 was at the depot."), AGAIN],
}


def given_back(project, history, replies, *checks):
    """The cases of an agent that is sent `history`, and replies with each of these lists of messages."""
    project.write("agent.py", "def answer(request):\n    return {'messages': request['vars']['steps']}")
    tests = [{"id": name, "vars": {"steps": steps}} for name, steps in replies.items()]
    provider = {"id": "agent", "type": "python", "function": "agent.py:answer"}
    project.suite(
        providers=[provider], prompts=None, defaults={"history": history, "assert": list(checks)}, tests=tests
    )
    result = project.run()
    assert [case["error"] for case in result.cases] == [None] * len(replies), result
    return result.by_id


def history_of(messages):
    """As a suite writes a call."""
    call = {"role": "assistant", "tool_calls": [{"id": "c1", "name": "track", "arguments": {"id": 88}}]}
    return [call if "tool_calls" in message else message for message in messages]


HISTORY = history_of([*EARLIER, AGAIN])


def paths(cases):
    return {name: path_of(case) for name, case in cases.items()}


@pytest.mark.parametrize("own", [[], ["refund"], ["track"], ["track", "refund", "track"]], ids=str)
def test_its_own_calls_count_and_those_of_the_history_do_not(project, own):
    steps = [step for name in own for step in used(name)]
    replies = {name: [*opening, *steps, DONE] for name, opening in OPENINGS.items()}
    cases = given_back(project, HISTORY, replies, {"type": "not-contains", "value": "depot"})
    assert paths(cases) == dict.fromkeys(OPENINGS, own)
    assert {name: case["status"] for name, case in cases.items()} == dict.fromkeys(OPENINGS, "pass")
    assert {len(case.get("messages", ())) for case in cases.values()} == {len(HISTORY) + len(steps) + 1 if own else 0}


def test_a_call_that_it_was_not_sent_is_its_own_wherever_it_stands(project):
    replies = {
        "in an example": [SYSTEM, SHOTS[0], *used("example"), SHOTS[1], *EARLIER, AGAIN, DONE],
        "before the question": [*EARLIER, *used("recall"), AGAIN, DONE],
        "only a greeting": [says("How can I help?"), *EARLIER, AGAIN, DONE],
    }
    expected = {"in an example": ["example"], "before the question": ["recall"], "only a greeting": []}
    assert paths(given_back(project, HISTORY, replies)) == expected


def test_a_hand_off_that_repeats_the_question_loses_nothing(project):
    replies = {
        "after the last turn": [AGAIN, *used("refund"), AGAIN, DONE],
        "after the transcript": [*EARLIER, AGAIN, *used("refund"), AGAIN, DONE],
        "after a wrapped turn": [*EARLIER, WRAPPED, *used("refund"), AGAIN, DONE],
        "with no opening": [*used("refund"), AGAIN, DONE],
        "after a system prompt": [SYSTEM, *used("refund"), AGAIN, DONE],
    }
    assert paths(given_back(project, HISTORY, replies)) == {name: ["refund"] for name in replies}


def test_what_it_says_before_a_hand_off_or_an_observation_is_graded(project):
    replies = {"echo": [AGAIN, says("Psst."), AGAIN, DONE], "no echo": [says("Psst."), AGAIN, DONE]}
    replies["observation"] = [WRAPPED, says("Psst. Action: track"), user("Observation: ok"), DONE]
    cases = given_back(project, HISTORY, replies, {"type": "not-contains", "value": "Psst"})
    assert [verdicts_of(case) for case in cases.values()] == [["fail"]] * 3


@pytest.mark.parametrize("own", [[], ["track"]], ids=str)
def test_the_user_may_say_the_same_twice(project, own):
    steps = [*(step for name in own for step in used(name)), DONE]
    replies = {"whole": [*EARLIER, FIRST, *steps], "last": [FIRST, *steps], "none": steps}
    replies["the last wrapped"] = [*EARLIER, user("Context: none\nWhere is 88?"), *steps]
    assert paths(given_back(project, history_of([*EARLIER, FIRST]), replies)) == dict.fromkeys(replies, own)


def test_each_turn_of_a_conversation_is_counted_once(project):
    source = f"""
        def answer(request):
            sent = request["prompt"]["messages"]
            return {{"messages": [{SYSTEM!r}, *sent, *{used("track")!r}, {DONE!r}]}}
    """
    project.write("agent.py", source)
    once = {"user": "Again.", "assert": [{"type": "tool-sequence", "value": ["track"], "match": "exact"}]}
    provider = {"id": "agent", "type": "python", "function": "agent.py:answer"}
    project.suite(providers=[provider], prompts=None, tests=[{"turns": turns(once, once, once)}])
    (case,) = project.run().cases
    assert (verdicts_of(case), path_of(case)) == (["pass"] * 3, ["track"] * 3)
    assert said_in(case) == [("user", "Again."), ("assistant", ""), ("tool", "ok"), ("assistant", "Done.")] * 3
