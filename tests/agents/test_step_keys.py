"""A later step of a conversation is keyed by all that came before it, and by no credential."""

import json

import pytest
from actors import LOOKUP, actor, both_vendors, call, turns

PLANS = {"find it": [call("lookup", id=88), "Found."], "find that": [call("lookup", id=88), "Found."]}
SECRETS = ("Zq7canaryXw93LmTt5Rr8", "Hh4canaryPp21WwKk6Ss0")


def write(project, stub, kind, system="rules", lines=("hello", "find it", "thanks", "bye"), tool=(), **provider):
    """A conversation of five steps: the second turn takes two, around a call of the tool."""
    project.suite(
        providers=[stub.provider(kind, **provider)],
        prompts=[{"id": "p", "messages": [{"role": "system", "content": system}]}],
        tools=[{**LOOKUP, **dict(tool)}],
        tests=[{"turns": turns(*lines)}],
    )


def live_steps(result):
    assert result.code == 0, result
    return [n for n, made in enumerate(result.cases[0]["calls"], 1) if not made.get("cached_at")]


@both_vendors
@pytest.mark.parametrize(
    "change, first_miss",
    [
        ({"system": "other rules"}, 1),
        ({"params": {"temperature": 0}}, 1),
        ({"model": "other"}, 1),
        ({"cache_salt": "2"}, 1),
        ({"request": {"auth": "none", "headers": {"x-variant": "b"}}}, 1),
        ({"tool": {"description": "Finds an order."}}, 1),
        ({"lines": ("hello", "find that", "thanks", "bye")}, 2),
        ({"tool": {"result": "It cost 30."}}, 3),
        ({"lines": ("hello", "find it", "thanks", "bye now")}, 5),
    ],
    ids=["system", "params", "model", "salt", "header", "tools", "earlier turn", "tool result", "last turn"],
)
def test_a_change_misses_from_its_step_on(project, serve, kind, change, first_miss):
    stub = serve(actor(PLANS))
    write(project, stub, kind)
    assert live_steps(project.run()) == [1, 2, 3, 4, 5]
    write(project, stub, kind, **change)
    assert live_steps(project.run()) == list(range(first_miss, 6))
    assert len(stub.requests) == 5 + 6 - first_miss
    write(project, stub, kind)
    assert live_steps(project.run("--cache-only")) == []


def test_turns_that_differ_only_far_into_their_text_do_not_share_a_step(project, serve):
    stub, opening = serve(actor({})), "word " * 200
    tests = [{"id": end, "turns": turns("hello", opening + end)} for end in "ab"]
    project.suite(providers=[stub.provider()], prompts=None, tests=tests)
    for words in ([], ["--cache-only"]):
        assert [case["output"] for case in project.run(*words).cases] == [f"re: {opening}{end}" for end in "ab"]
    assert len(stub.requests) == 3


@both_vendors
def test_an_earlier_answer_that_changes_unseen_misses_the_steps_after_it(project, serve, kind):
    """Only the model's signature differs, which goes back to it though it is in no transcript."""

    def respond(request):
        text = json.dumps(actor({})(request))
        return text.replace('"s1"', f'"{stub.mark}"').replace('"r1"', f'"{stub.mark}"')

    stub, keys = serve(respond), []
    project.suite(providers=[stub.provider(kind)], prompts=None, tests=[{"turns": turns("one", "two")}])
    for stub.mark in ("first", "second"):
        keys.append([made["cache_key"] for made in project.run("--refresh").cases[0]["calls"]])
    assert [old == new for old, new in zip(*keys)] == [True, False]


def with_secret(project, stub, kind, place):
    text = "use {{ env.SHOP_TOKEN }}"
    changes = {
        "system": {"system": text},
        "turn": {"lines": ("hello", text, "find it", "bye")},
        "tool result": {"tool": {"result": text}},
    }
    write(project, stub, kind, **changes[place])


@both_vendors
@pytest.mark.parametrize("place, first_step", [("system", 1), ("turn", 2), ("tool result", 3)])
def test_a_credential_in_a_turn_is_in_no_key_and_no_export(project, serve, kind, place, first_step):
    stub, keys = serve(actor({**PLANS, **{f"use {secret}": ["Noted."] for secret in SECRETS}})), []
    with_secret(project, stub, kind, place)
    for secret, missed in zip(SECRETS, (1, first_step)):
        result = project.run(env={"SHOP_TOKEN": secret})
        assert live_steps(result) == list(range(missed, 6)) and secret.encode() in stub.requests[-1].body
        assert live_steps(project.run("--cache-only", env={"SHOP_TOKEN": secret})) == []
        keys.append([made["cache_key"] for made in result.cases[0]["calls"]])
        assert project.cli("cache", "export", "answers.jsonl").code == 0
        files = [path for path in project.path.rglob("*") if path.is_file()]
        assert [path.name for path in files if b"canary" in path.read_bytes()] == []
    assert keys[0] == keys[1]
