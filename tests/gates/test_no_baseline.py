"""Under a gate that asks the baseline, the suite's gates forgive nothing while there is none."""

import pytest
from noisy import reason

from scripted import asks

ONE_FAILS = [asks("a", "good"), asks("b", "good"), asks("c", "good"), asks("d", "bad")]
FLOOR = [{"figure": "pass_rate", "min": 0.6}]
UNFORGIVEN = "1 case failed, and there is no baseline to forgive that"

either_gate = pytest.mark.parametrize("gate", ["regressions", "significant"])


@either_gate
@pytest.mark.parametrize(
    "keys, words",
    [
        ({"gates": FLOOR}, ["--against", "latest"]),
        ({"gates": FLOOR}, ["--against", "none"]),
        ({"gates": [{"figure": "mean_score", "min": 0.6}], "baseline": {"branch": "main"}}, []),
        ({}, ["--against", "branch:main", "--min-pass-rate", 0.6]),
    ],
    ids=["latest", "none", "the suite's branch", "--min-pass-rate"],
)
def test_a_floor_that_holds_forgives_nothing(project, gate, keys, words):
    project.suite(tests=ONE_FAILS, **keys)
    result = project.run("--gate", gate, *words)
    assert (result.code, reason(result)) == (1, UNFORGIVEN)
    assert [(each["status"], each["value"]) for each in result.json["gates"]] == [("pass", 0.75)]


@either_gate
def test_the_red_first_run_is_the_baseline_of_the_second(project, gate):
    project.suite(tests=ONE_FAILS, gates=FLOOR)
    assert [project.run("--against", "latest", "--gate", gate).code for _ in range(2)] == [1, 0]


@either_gate
def test_a_first_run_with_only_expected_failures_is_green(project, gate):
    project.suite(tests=[*ONE_FAILS[:3], asks("d", "bad", expect_fail=True)], gates=FLOOR)
    result = project.run("--against", "latest", "--gate", gate)
    assert (result.code, reason(result)) == (0, "no case failed")


@pytest.mark.parametrize("words", [[], ["--gate", "all"]])
def test_a_baseline_that_is_only_for_comparison_may_be_missing(project, words):
    project.suite(tests=ONE_FAILS, gates=FLOOR)
    assert project.run("--against", "latest", *words).code == 0


@either_gate
def test_merge_forgives_nothing_either(project, gate):
    project.suite(tests=ONE_FAILS, gates=FLOOR)
    shards = [project.run("--shard", f"{n}/2").json["run_id"] for n in (1, 2)]
    merged = project.cli("merge", *shards, "--against", "latest", "--gate", gate, "--format", "json")
    assert (merged.code, reason(merged)) == (1, UNFORGIVEN)
