"""Which run `diff latest HEAD` takes as its base."""

import shutil

import pytest

from scripted import answering, run_folders


def record(project, answer, *words):
    answering(project, {"a": answer})
    project.cli("run", *words)
    return run_folders(project)[-1].name


def compared(project, head):
    result = project.cli("diff", "latest", head, "--format", "json")
    return result.code, result.json["base"]


@pytest.mark.parametrize("answer, code", [("good", 0), ("bad", 1)])
def test_the_newest_run_is_compared_with_the_one_before_under_any_name(project, answer, code):
    before, head = record(project, "good"), record(project, answer, "--out", "head.json")
    names = ["latest", head, head[:-1], "head.json", f".domarinn/runs/{head}"]
    assert [compared(project, name) for name in names] == [(code, before)] * len(names)


def test_the_only_run_has_no_base(project):
    record(project, "bad", "--out", "head.json")
    result = project.cli("diff", "latest", "head.json")
    assert (result.code, "names no run from before HEAD" in result.stderr) == (2, True)


def test_the_newest_run_is_the_base_of_an_older_one(project):
    older, newest = record(project, "bad"), record(project, "good")
    assert compared(project, older) == (1, newest)


def test_the_newest_run_is_the_base_of_a_file_from_elsewhere(project):
    stored = record(project, "good")
    record(project, "bad", "--out", "head.json")
    shutil.rmtree(run_folders(project)[-1])
    assert compared(project, "head.json") == (1, stored)
