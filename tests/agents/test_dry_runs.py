"""What `--dry-run` counts in a conversation, against what the run then pays for."""

import pytest
from actors import LOOKUP, STOP, actor, both_vendors, customer, turns

from scripted import APP, DOLLAR_A_CALL, calls, script
from vendors import any_model, judge

THREE = {"turns": turns("one", "two", "three")}
HISTORY = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "hi"}]
OPEN_ENDED = "both are lower bounds: 1 conversation may go on past the calls that are counted"


def counted_and_paid(project, stub):
    before = len(stub.requests)
    counted = project.run("--dry-run").json["calls"].get("provider", 0)
    assert len(stub.requests) == before and project.run().code == 0
    return counted, len(stub.requests) - before


@both_vendors
@pytest.mark.parametrize(
    "prompt, keys, count",
    [
        (None, {}, 3),
        ({"template": "opening"}, {}, 4),
        ({"messages": [{"role": "system", "content": "rules"}]}, {}, 3),
        (None, {"history": HISTORY}, 3),
        ({"template": "opening"}, {"history": HISTORY}, 4),
    ],
    ids=["no prompt", "a prompt", "a system prompt", "a history", "a history and a prompt"],
)
def test_every_scripted_turn_is_counted(project, serve, kind, prompt, keys, count):
    stub = serve(actor({}))
    project.suite(providers=[stub.provider(kind)], prompts=prompt and [{"id": "p", **prompt}], tests=[THREE | keys])
    assert counted_and_paid(project, stub) == (count, count)


def test_only_the_turns_from_the_first_miss_on_are_counted(project, serve):
    stub = serve(actor({}))
    for lines, count in (("a b c d", 4), ("a b c d", 0), ("a b x d", 2), ("a b c d e", 1), ("x b c d", 4)):
        project.suite(providers=[stub.provider()], prompts=None, tests=[{"turns": turns(*lines.split())}])
        assert counted_and_paid(project, stub) == (count, count), lines


def test_equal_conversations_are_counted_once(project, serve):
    stub = serve(actor({}))
    project.suite(providers=[stub.provider()], prompts=None, tests=[{"id": n, "turns": turns(*"abc")} for n in "xy"])
    assert counted_and_paid(project, stub) == (3, 3)


def test_the_count_stops_at_max_steps(project, serve):
    project.suite(
        providers=[serve(actor({})).provider()], prompts=None, tests=[{"turns": turns(*"abcde"), "max_steps": 2}]
    )
    assert project.run("--dry-run").json["calls"] == {"provider": 2}


def test_a_later_turn_is_priced_with_the_answers_before_it(project, serve):
    provider = serve(actor({})).provider(pricing={"input_per_mtok": 1e6, "output_per_mtok": 0})
    tokens = []
    for count in (1, 2, 3):
        project.suite(providers=[provider], prompts=None, tests=[{"turns": THREE["turns"][:count]}])
        tokens.append(project.run("--dry-run").json["estimated_cost_usd"])
    assert tokens == pytest.approx([0, 300, 300 + 600], abs=120)


def test_the_turns_of_an_agent_and_their_grading_are_counted(project, serve):
    stub, rubric = serve(any_model), {"type": "llm-rubric", "value": "It is kind."}
    test = {"turns": turns("one", {"user": "two", "assert": [{**rubric, "value": "It is brief."}]}), "assert": [rubric]}
    script(project, [test], providers=[APP], prompts=None, grader=judge(stub))
    assert project.run("--dry-run").json["calls"] == {"provider": 2, "grader": 2}
    assert (calls(project), stub.requests) == ([], [])


@pytest.mark.parametrize(
    "keys, is_open",
    [
        ({}, False),
        ({"tools": [{"name": "search"}]}, False),
        ({"tools": [LOOKUP]}, True),
        ({"defaults": {"user": {"instructions": "Ask."}}}, True),
    ],
    ids=["a script", "a tool with no answer", "a tool that answers", "a simulated user"],
)
def test_only_tools_and_simulated_users_make_the_count_a_lower_bound(project, serve, keys, is_open):
    provider, grader = serve(actor({})).provider(pricing=DOLLAR_A_CALL), judge(serve(customer(STOP)))
    project.suite(providers=[provider], prompts=None, grader=grader, tests=[THREE], **keys)
    lines = project.cli("run", "--dry-run").stdout.splitlines()
    assert [line for line in lines if "lower bounds" in line] == [OPEN_ENDED] * is_open
    figures = project.run("--dry-run").json
    assert (figures["calls"], figures.get("open_conversations", 0)) == ({"provider": 3}, is_open)
