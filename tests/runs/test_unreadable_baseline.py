"""A stored run that cannot be read may be the true baseline, so an older one must not forgive in its place."""

import shutil

import pytest

from programs import needs_git
from scripted import BROKEN, answering, calls

REGRESSIONS = ("--gate", "regressions")


def stored(project, answers, *words, **keys):
    """Run on main, and give the run's folder."""
    project.env["DOMARINN_BRANCH"] = "main"
    answering(project, answers, **keys)
    return project.path / ".domarinn/runs" / project.run(*words).json["run_id"]


def damage(folder, name="run.json"):
    path = folder / name
    path.write_bytes(path.read_bytes()[:40])


def broken_again(project, name="run.json", **keys):
    """A test failed, was mended in a run that is now damaged, and is about to fail again."""
    old, mended = stored(project, {"a": "bad"}), stored(project, {"a": "good"})
    damage(mended, name)
    answering(project, {"a": "bad"}, **keys)
    calls(project)
    return old, mended


@pytest.mark.parametrize("gate", ["regressions", "significant"])
@pytest.mark.parametrize("words", [["--against", "latest"], ["--against", "branch:main"], []], ids=str)
def test_a_run_that_cannot_be_read_stops_the_run_before_any_call(project, gate, words):
    _, mended = broken_again(project, baseline={"branch": "main"})
    result = project.run("--gate", gate, *words)
    assert (result.code, calls(project)) == (2, [])
    assert "may be the baseline" in result.stderr and f"delete .domarinn/runs/{mended.name}" in result.stderr


def test_damaged_cases_stop_it_too(project):
    _, mended = broken_again(project, "cases.jsonl")
    result = project.run("--against", "latest", *REGRESSIONS)
    assert (result.code, calls(project), mended.name in result.stderr) == (2, [], True)


def test_merge_is_stopped_too(project):
    broken_again(project)
    shard = project.run("--shard", "1/1").json["run_id"]
    result = project.cli("merge", shard, "--against", "latest", *REGRESSIONS)
    assert (result.code, "may be the baseline" in result.stderr) == (2, True)


@pytest.mark.parametrize("remedy", ["delete it", "name a run"])
def test_either_remedy_in_the_message_works(project, remedy):
    old, mended = broken_again(project)
    if remedy == "delete it":
        shutil.rmtree(mended)
    result = project.run("--against", "latest" if remedy == "delete it" else old.name, *REGRESSIONS)
    assert (result.code, result.json["comparison"]["base"]) == (0, old.name)


def test_a_comparison_that_forgives_nothing_only_warns(project):
    old, _ = broken_again(project)
    answering(project, {"a": "good"})
    result = project.run("--against", "latest")
    assert (result.code, result.json["comparison"]["base"], "passed over" in result.stderr) == (0, old.name, True)


def test_a_damaged_run_of_any_age_stops_it(project):
    oldest = stored(project, {"a": "good"})
    damage(oldest)
    stored(project, {"a": "bad"})
    result = project.run("--against", "latest", *REGRESSIONS)
    assert (result.code, f"delete .domarinn/runs/{oldest.name}" in result.stderr) == (2, True)


@pytest.mark.parametrize("answer, words", [("good", ["--filter", "b"]), (BROKEN, [])], ids=["left out", "errored"])
def test_it_may_lie_between_the_parts_of_a_baseline(project, answer, words):
    stored(project, {"a": "bad", "b": "good"})
    damage(stored(project, {"a": "good", "b": "good"}))
    stored(project, {"a": answer, "b": "good"}, *words)
    answering(project, {"a": "bad", "b": "good"})
    result = project.run("--against", "latest", *REGRESSIONS)
    assert (result.code, "may be the baseline" in result.stderr) == (2, True)


@needs_git
def test_it_may_be_an_earlier_run_of_a_later_commit(project):
    project.write(".gitignore", "*.log\n__pycache__\n")
    answering(project, {"a": "bad"})
    project.commit()
    answering(project, {"a": "good"})
    project.git("commit", "-am", "mend")
    damage(stored(project, {"a": "good"}))
    project.git("checkout", "HEAD~")
    stored(project, {"a": "bad"})
    result = project.run("--against", "branch:main", *REGRESSIONS)
    assert (result.code, "may be the baseline" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["view", "ci-summary"])
def test_a_report_does_not_judge_a_forgiving_gate_past_it(project, command):
    old, _ = broken_again(project)
    project.run("--against", "none", *REGRESSIONS)
    for reference in ("latest", "branch:main"):
        result = project.cli(command, "--against", reference)
        assert (result.code, result.stdout, "may be the baseline" in result.stderr) == (2, "", True)
    assert project.cli(command, "--against", old.name).code == project.cli(command).code == 0
    project.run("--against", "none")
    assert project.cli(command, "--against", "latest").code == 0


@pytest.mark.parametrize("answer, code", [("good", 0), ("bad", 1)])
def test_with_no_other_run_there_is_no_baseline(project, answer, code):
    damage(stored(project, {"a": "bad"}))
    answering(project, {"a": answer})
    result = project.run("--against", "latest", *REGRESSIONS)
    assert (result.code, result.json["comparison"]) == (code, None)
