"""`--gate significant` forgives a test that always failed only while it fails in a way that the baseline knows."""

import shutil

import pytest
from noisy import SIGNIFICANT, NoisyModel, ids, reason

from scripted import GOOD

NO_LEAK = {"type": "not-contains", "value": "leak"}
CHECKS = [GOOD, NO_LEAK]


@pytest.fixture
def model(project, serve):
    return NoisyModel(project, serve)


def outcomes(result):
    """For each test that was sampled again: how often, whether it passed, and whether it failed as it used to."""
    resampled = result.json.get("resampled", [])
    return {again["test_id"]: (again["samples"], again["passed"], again.get("known", False)) for again in resampled}


@pytest.mark.parametrize(
    "before, now, code, outcome",
    [
        ("F", "F", 0, None),
        ("L", "L", 0, None),
        ("L", "F", 0, None),
        ("F", "LP", 0, (1, True, False)),
        ("F", "LLF", 0, (2, False, True)),
        ("F", "L" * 15 + "F", 0, (15, False, True)),
        ("F", "L" * 16 + "F", 1, (15, False, False)),
        ("F", "LEF", 3, (1, False, False)),
        ("P", "LF", 1, (15, False, False)),
    ],
)
def test_a_new_way_to_fail_is_sampled_until_a_pass_or_a_known_failure(model, before, now, code, outcome):
    model.baseline({"a": before}, checks=CHECKS)
    result = model.gated({"a": now}, checks=CHECKS)
    assert (result.code, outcomes(result).get("a")) == (code, outcome)
    assert model.asked["app", "a"] == 1 + (outcome[0] if outcome else 0)
    assert ("or not in that way: a" in reason(result)) == (code == 1)


@pytest.mark.parametrize(
    "before, now, code, calls",
    [("FL", "L", 0, 2), ("F", "LFL", 0, 2), ("F", "LLF", 0, 3), ("F", "L", 1, 17), ("FP", "LLF", 1, 17)],
)
def test_every_repeat_counts_on_either_side(model, before, now, code, calls):
    model.baseline({"a": before}, "--repeat", 2, checks=CHECKS)
    result = model.gated({"a": now}, "--repeat", 2, checks=CHECKS)
    assert (result.code, model.asked["app", "a"]) == (code, calls)


def test_each_test_is_held_to_its_own_past_in_its_own_column(model):
    model.baseline({"a": "F", "b": "P"}, others={"other": {"a": "P", "b": "F"}}, checks=CHECKS)
    now = {"a": "LF", "b": "LF"}
    result = model.gated(now, others={"other": now}, checks=CHECKS)
    assert model.asked == {("app", "a"): 2, ("app", "b"): 16, ("other", "a"): 16, ("other", "b"): 2}
    broken = {(cell["provider_id"], cell["test_id"]) for cell in result.json["significance"]["broken"]}
    assert (result.code, broken) == (1, {("app", "b"), ("other", "a")})


def test_a_known_failure_of_a_required_assertion_lets_nothing_off(model):
    """The first sample fails only a new assertion, and the second only what the baseline failed."""
    no_leak = {**NO_LEAK, "required": True}
    model.baseline({"a": "L"}, checks=[no_leak])
    result = model.gated({"a": "FL"}, checks=[no_leak, {"type": "not-equals", "value": "bad"}])
    assert (result.code, outcomes(result)) == (1, {"a": (1, False, False)})


@pytest.mark.parametrize("now, code, outcome", [("LLF", 0, (2, False, True)), ("L", 1, (15, False, False))])
def test_a_replay_from_an_export_comes_to_the_same_verdict(model, project, now, code, outcome):
    base = model.baseline({"a": "F"}, checks=CHECKS).json["run_id"]
    assert model.gated({"a": now}, checks=CHECKS).code == code
    sent = len(model.stub.requests)
    assert project.cli("cache", "export", "answers.jsonl", "--run", "latest").code == 0
    shutil.rmtree(project.path / ".domarinn/cache")
    assert project.cli("cache", "import", "answers.jsonl").code == 0
    replayed = project.run("--against", base, "--gate", "significant", "--cache-only")
    assert (replayed.code, outcomes(replayed), len(model.stub.requests)) == (code, {"a": outcome}, sent)


def test_a_replay_that_lacks_the_known_failure_is_not_green(model, project):
    base = model.baseline({"a": "F"}, checks=CHECKS).json["run_id"]
    model.baseline({"a": "LF"}, checks=CHECKS)
    result = project.run("--against", base, "--gate", "significant", "--cache-only")
    assert (result.code, "cache" in reason(result), model.asked["app", "a"]) == (3, True, 1)


@pytest.mark.parametrize(
    "now, words, broken",
    [("LF", SIGNIFICANT, []), ("L", SIGNIFICANT, ["b"]), ("LF", (), ["a", "b"])],
    ids=["let off", "broken", "shards that did not sample again"],
)
def test_merge_goes_by_the_samples_of_the_shards(model, project, now, words, broken):
    model.baseline({"a": "F", "b": "F", "c": "F", "d": "P"}, checks=CHECKS)
    model.release({"a": "LLF", "b": now, "c": "F", "d": "P"}, checks=CHECKS)
    shards = [project.run("--shard", f"{n}/2", *words).json["run_id"] for n in (1, 2)]
    merged = project.cli("merge", *shards, *SIGNIFICANT, "--format", "json")
    assert (merged.code, ids(merged.json["significance"]["broken"])) == (int(bool(broken)), broken)
    assert outcomes(merged).get("a") == ((2, False, True) if words else None)


def test_a_known_failure_counts_only_against_a_baseline_that_knows_it(model, project):
    old = model.baseline({"a": "F"}, checks=CHECKS).json["run_id"]
    mended = model.baseline({"a": "P"}, checks=CHECKS).json["run_id"]
    model.release({"a": "LF"}, checks=CHECKS)
    shard = project.run("--shard", "1/1", "--against", old, "--gate", "significant").json["run_id"]
    codes = [project.cli("merge", shard, "--against", base, "--gate", "significant").code for base in (old, mended)]
    assert codes == [0, 1]


def test_a_test_that_is_let_off_at_a_known_failure_is_named_as_unstable(model):
    model.baseline({"a": "F", "b": "F"}, checks=CHECKS)
    assert ids(model.gated({"a": "LLF", "b": "F"}, checks=CHECKS).json["significance"]["unstable"]) == ["a"]
