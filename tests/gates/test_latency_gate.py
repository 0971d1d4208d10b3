"""A gate on latency measures this run's calls, and all of them."""

import json

import pytest
from noisy import reason

from scripted import SALTED, asks, calls, script
from stubs import openai_reply
from vendors import judge, verdict_reply

GATE = {"figure": "latency_p95_ms", "max": 600_000}
EVERY_CALL = ["m1 p a", "m1 p b", "m1 r a", "m1 r b", "m2 p a", "m2 p b", "m2 r a", "m2 r b"]


def sent(stub):
    """The model and the prompt of each request since this was last asked."""
    found = sorted(f"{request.json['model']} {request.last_text}" for request in stub.requests)
    stub.requests.clear()
    return found


def grid(project, stub, *gates):
    project.suite(
        providers=[stub.provider(id=name, model=name) for name in ("m1", "m2")],
        prompts=[{"id": name, "template": name + " {{ q }}"} for name in "pr"],
        tests=[asks("a", checks=[], tags=["chat"]), asks("b", checks=[])],
        gates=list(gates),
    )


@pytest.mark.parametrize(
    "gate, live",
    [
        (GATE, EVERY_CALL),
        ({**GATE, "provider": "m2"}, EVERY_CALL[4:]),
        ({**GATE, "tag": "chat"}, EVERY_CALL[::2]),
        ({**GATE, "provider": "m1", "prompt": "r", "tag": "chat"}, ["m1 r a"]),
        ({"figure": "pass_rate", "min": 1}, []),
    ],
    ids=["all", "a provider", "a tag", "one case", "another figure"],
)
def test_only_the_cases_under_the_gate_are_called_again(project, serve, gate, live):
    stub = serve()
    grid(project, stub, gate)
    assert (project.run().code, sent(stub)) == (0, EVERY_CALL)
    result = project.run()
    assert (result.code, sent(stub)) == (0, live)
    assert sum(not case["cached"] for case in result.cases) == len(live)


def test_cache_only_replays_the_newest_answer_with_its_latency(project, serve):
    stub = serve(lambda _: openai_reply(f"good {len(stub.requests)}"))
    project.suite(providers=[stub.provider()], tests=[asks("a")])
    project.run()
    project.suite(providers=[stub.provider()], tests=[asks("a")], gates=[GATE])
    live, replayed = project.run(), project.run("--cache-only")
    assert [result.cases[0]["output"] for result in (live, replayed)] == ["good 2", "good 2"]
    assert (replayed.code, len(stub.requests)) == (0, 2)
    assert replayed.json["gates"][0]["value"] == live.cases[0]["latency_ms"]


def test_every_turn_is_called_again_but_not_the_judge(project, serve):
    stub = serve()
    grader = serve(lambda request: verdict_reply(request, {"reasoning": "fine", "pass": True, "score": 1}))
    test = asks("a", checks=[{"type": "llm-rubric", "value": "Polite"}], turns=[{"user": "more"}])
    project.suite(providers=[stub.provider()], grader=judge(grader), tests=[test], gates=[GATE])
    assert [project.run().code for _ in range(2)] == [0, 0]
    assert (sent(stub), len(grader.requests)) == (["m a", "m a", "m more", "m more"], 1)


@pytest.mark.parametrize("keys, count", [({}, 1), ({"turns": [{"user": "more"}]}, 2)], ids=["one call", "turns"])
def test_a_salted_program_is_called_again(project, keys, count):
    script(project, [asks("good", **keys)], providers=[SALTED], gates=[GATE])
    for words, expected in (([], count), ([], count), (["--cache-only"], 0)):
        assert (project.run(*words).code, len(calls(project))) == (0, expected)


def test_a_dry_run_counts_the_calls_that_the_gate_brings(project, serve):
    stub = serve()
    grid(project, stub, {**GATE, "provider": "m2", "tag": "chat"})
    project.run()
    estimate = project.run("--dry-run").json
    assert (estimate["cached"], estimate["calls"]) == (6, {"provider": 2})


def logged(project, latencies, **keys):
    rows = [{"id": name, "output": "good", **fields} for name, fields in latencies.items()]
    project.write("log.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    tests = [{"data": "file://log.jsonl", "tags": ["{{ id }}"]}]
    project.suite(prompts=None, tests=tests, gates=[{**GATE, **keys}])


@pytest.mark.parametrize(
    "gap, keys, words",
    [({}, {}, []), ({"latency_ms": None}, {}, []), ({}, {"each": "test"}, []), ({}, {}, ["--limit", 2])],
    ids=["absent", "null", "each test", "a selection"],
)
def test_one_case_without_a_latency_leaves_nothing_to_measure(project, gap, keys, words):
    logged(project, {"a": {"latency_ms": 100}, "gap": gap, "c": {"latency_ms": 100}}, **keys)
    result = project.run(*words)
    assert (result.code, result.json["gates"][0]["status"], result.json["gates"][0]["value"]) == (2, "error", None)
    assert "not every case reports its latency" in reason(result)


@pytest.mark.parametrize("keys, words", [({"tag": "timed"}, []), ({}, ["--filter", "timed"])])
def test_a_case_outside_the_gate_needs_no_latency_and_zero_is_one(project, keys, words):
    logged(project, {"timed": {"latency_ms": 0}, "gap": {}}, **keys)
    result = project.run(*words)
    assert (result.code, result.json["gates"][0]["value"]) == (0, 0)


def test_merge_sees_the_gap_in_one_shard(project):
    logged(project, {"timed": {"latency_ms": 100}, "gap": {}})
    shards = [project.run("--shard", f"{n}/2") for n in (1, 2)]
    assert sorted(shard.code for shard in shards) == [0, 2]
    assert project.cli("merge", *(shard.json["run_id"] for shard in shards)).code == 2
