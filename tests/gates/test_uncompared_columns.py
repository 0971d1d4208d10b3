"""`--gate significant` forgives nothing in a column that it cannot compare with the baseline."""

import pytest
from noisy import SIGNIFICANT, NoisyModel, many, reason

from scripted import GOOD
from vendors import asking

UNCOMPARED = "has no graded test in common with the baseline"


@pytest.fixture
def model(project, serve):
    return NoisyModel(project, serve)


def paired(result):
    return {fall["provider_id"]: fall["tests"] for fall in result.json["significance"]["columns"]}


def test_a_failure_in_a_new_column_is_red_without_further_samples(model):
    model.baseline({"a": "P", "b": "P"})
    result = model.gated({"a": "FP", "b": "P"}, others={"next": {"a": "P", "b": "FP"}})
    assert (result.code, paired(result), sum(model.asked.values())) == (1, {"app": 2, "next": 0}, 4)
    assert reason(result).startswith("next") and UNCOMPARED in reason(result)


def test_a_new_column_that_passes_leaves_the_noise_of_the_others_forgiven(model):
    model.baseline({"a": "P", "b": "F"})
    result = model.gated({"a": "FP", "b": "F"}, others={"next": {"a": "P", "b": "P"}})
    assert (result.code, paired(result), model.asked["app", "a"]) == (0, {"app": 2, "next": 0}, 2)


@pytest.mark.parametrize(
    "before, now, keys",
    [
        ({"a": "P"}, {"a": "FP"}, {"prompts": [{"id": "renamed", "template": "{{ q }}"}]}),
        ({"a": "P"}, {"renamed": "FP"}, {}),
        ({"a": "E"}, {"a": "FP"}, {}),
    ],
    ids=["a renamed prompt", "renamed tests", "a baseline of errors"],
)
def test_a_column_can_lose_its_baseline_in_other_ways(model, before, now, keys):
    model.baseline(before)
    result = model.gated(now, **keys)
    assert (result.code, UNCOMPARED in reason(result), sum(model.asked.values())) == (1, True, 1)


def test_a_pass_among_the_repeats_does_not_excuse_it(model):
    model.baseline({"a": "P"})
    result = model.gated({"renamed": "PF"}, "--repeat", 2)
    assert (result.code, UNCOMPARED in reason(result)) == (1, True)


def test_an_expected_failure_in_a_new_column_is_green(model):
    tests = [{**asking("a", GOOD)[0], "expect_fail": True}, *asking("b", GOOD)]
    model.baseline({"a": "F", "b": "P"}, tests=tests)
    result = model.gated({"a": "F", "b": "P"}, others={"next": {"a": "F", "b": "P"}}, tests=tests)
    assert (result.code, reason(result)) == (0, "no case failed")


@pytest.mark.parametrize("kept, code", [("t0", 0), ("gone", 1)], ids=["one test in common", "none"])
def test_a_shard_samples_again_and_leaves_the_column_to_merge(model, project, kept, code):
    model.baseline({kept: "P"})
    model.release(many(4, "FP"))
    shards = [project.run("--shard", f"{n}/2", *SIGNIFICANT) for n in (1, 2)]
    assert [shard.code for shard in shards] == [0, 0]
    assert (min(paired(shard)["app"] for shard in shards), sum(model.asked.values())) == (0, 8)
    merged = project.cli("merge", *(shard.json["run_id"] for shard in shards), *SIGNIFICANT, "--format", "json")
    assert (merged.code, UNCOMPARED in reason(merged)) == (code, bool(code))
