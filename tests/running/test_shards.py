"""Splitting a run, and joining its parts."""

import json
import shutil

import pytest

from harness import Project
from programs import needs_git
from scripted import APP, BROKEN, answering, asks, script

ANSWERS = {f"t{n}": "bad" if n == 4 else "good" for n in range(10)}
FILES = ["1.json", "2.json", "3.json"]
PROMPTS = [{"id": "p", "template": "file://prompt.txt"}, {"id": "q", "template": "{{ q }}"}]


def shard(project, index, *words):
    return project.run("--shard", f"{index}/3", "--repeat", 2, "--out", f"{index}.json", *words)


def read(project, name):
    return json.loads((project.path / name).read_bytes())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    project.write("prompt.txt", "Say {{ q }}")
    project.write("tests.json", [asks(name) for name in ANSWERS])
    script(project, ["file://tests.json"], ANSWERS, prompts=PROMPTS, suite="shop")
    project.run("--repeat", 2, "--out", "whole.json")
    assert sorted(shard(project, index).code for index in (1, 2, 3)) == [0, 0, 1]
    return project.path


@pytest.fixture
def parts(recorded, tmp_path):
    return Project(shutil.copytree(recorded, tmp_path / "parts"))


def test_shards_are_even_and_keep_a_test_together(parts):
    tests = [{case["cell"]["test_id"] for case in read(parts, name)["cases"]} for name in FILES]
    assert sorted(map(len, tests)) == [3, 3, 4] and set().union(*tests) == set(ANSWERS)


def test_the_merged_run_is_the_whole_run(parts):
    shard(parts, 2)  # from another checkout than the rest
    merged, whole = parts.cli("merge", *reversed(FILES), "--format", "json"), read(parts, "whole.json")
    assert (merged.code, merged.json["complete"]) == (1, True), merged
    assert [(c["case_key"], c["status"]) for c in merged.cases] == [
        (c["case_key"], c["status"]) for c in whole["cases"]
    ]
    assert merged.json["summary"] == whole["summary"]
    assert parts.cli("runs", "--json").json[0]["run_id"] == merged.json["run_id"]


def test_merge_gates_as_run_does(parts):
    assert parts.cli("merge", *FILES, "--min-pass-rate", 0.9).code == 0
    assert parts.cli("merge", *FILES, "--gate", "regressions", "--against", "whole.json").code == 0
    parts.write("answers.json", dict.fromkeys(ANSWERS, BROKEN))
    shard(parts, 1)
    assert parts.cli("merge", *FILES, "--min-pass-rate", 0).code == 3


def test_a_shard_does_not_forgive_itself(parts):
    parts.write("answers.json", dict.fromkeys(ANSWERS, "bad"))
    shard(parts, 1)
    assert parts.cli("merge", *FILES, "--gate", "regressions", "--against", "latest").code == 1


@pytest.mark.parametrize(
    ("names", "said"),
    [(FILES[:2], "3/3 is missing"), ([*FILES, "1.json"], "twice"), ([*FILES, "whole.json"], "not a shard")],
)
def test_the_shards_must_be_all_there_once(parts, names, said):
    result = parts.cli("merge", *names)
    assert result.code == 2 and said in result.stderr, result


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("prompt.txt", "Say {{ q }}", ("--prompt", "p")),
        ("prompt.txt", "Shout {{ q }}", ()),
        ("tests.json", [asks(name) for name in reversed(ANSWERS)], ()),
        ("tests.json", [asks(name, checks=[]) for name in ANSWERS], ()),
        ("app.py", "def answer(request): return 'good'", ()),
    ],
    ids=["flags", "prompt", "order", "assertions", "program"],
)
def test_a_foreign_shard_is_refused(parts, name, content, words):
    parts.write(name, content)
    shard(parts, 2, *words)
    result = parts.cli("merge", *FILES)
    assert result.code == 2 and "foreign" in result.stderr, result


def test_a_shard_without_its_failures_is_not_green(parts):
    for name in FILES:
        document = read(parts, name)
        parts.write(name, {**document, "cases": [case for case in document["cases"] if case["status"] == "pass"]})
    assert parts.cli("merge", *FILES).code == 2


def test_more_shards_than_tests(project):
    answering(project, {"a": "good", "b": "good"}, providers=[APP])
    assert [shard(project, index).code for index in (1, 2, 3)] == [0, 0, 0]
    assert len(project.cli("merge", *FILES, "--format", "json").cases) == 4


def test_merging_twice_does_not_forgive_the_first_merge(parts):
    shutil.rmtree(parts.path / ".domarinn/runs")
    flags = ("--against", "latest", "--gate", "regressions")
    assert [parts.cli("merge", *reversed(FILES), *flags).code for _ in range(2)] == [1, 1]


def test_a_resumed_shard_is_still_that_shard(parts):
    parts.env["DOMARINN_PROVIDER"] = "app"
    shard(parts, 2)
    assert parts.run("--resume", "latest").json["filters"]["shard"] == [2, 3]


def test_a_shard_that_another_checker_graded_is_foreign(project):
    project.suite(tests=[asks(name, checks=[{"type": "python", "function": "check.py:check"}]) for name in "abc"])
    for index in (1, 2, 3):
        project.write("check.py", f"def check(request): return {index < 3} or 'c' in request['output']")
        assert shard(project, index).code == 0
    result = project.cli("merge", *FILES)
    assert result.code == 2 and "programs" in result.stderr


@needs_git
@pytest.mark.parametrize("first_edited, code", [(1, 0), (2, 2), (4, 0)], ids=["all", "some", "none"])
def test_shards_must_agree_in_having_uncommitted_edits(project, first_edited, code):
    project.suite(tests=[asks(name, "good") for name in "abc"])
    project.write("library.py", "")
    project.commit()
    for index in (1, 2, 3):
        project.write("library.py", "edited = True" if index >= first_edited else "")
        shard(project, index)
    result = project.cli("merge", *FILES)
    assert (result.code, "differ in their uncommitted edits" in result.stderr) == (code, code == 2)


def test_merge_takes_the_gate_from_its_own_flags(parts):
    for index in (1, 2, 3):
        assert shard(parts, index, "--min-pass-rate", index / 10).code == 0
    assert [parts.cli("merge", *FILES, *words).code for words in ([], ["--min-pass-rate", 0.9])] == [1, 0]
