"""A resumed run is called and gated as the first was, and keeps no result whose cause has changed."""

import re
import signal

import pytest

from harness import Project
from programs import needs_git, posix_only
from scripted import BROKEN, REFUSAL, SALTED, answering, asks, calls, stop_midway
from stubs import echo_model
from vendors import openai_error, scripted

READER = {"id": "app", "type": "python", "function": "app.py:answer"}


def reading(project, path):
    """A suite whose provider answers with the text of a file."""
    project.write("app.py", f"def answer(request): return open({path!r}).read()")
    project.write(path, "good")
    project.suite(providers=[READER], tests=[asks("a")])


def resumed(project, *words, **options):
    result = project.run("--resume", "latest", *words, **options)
    return result.code, result.json["summary"]["resumed_cases"]


@posix_only
@pytest.mark.parametrize("flag", ["--no-cache", "--refresh"])
def test_the_printed_advice_does_not_replay_old_answers(project, flag):
    answers = {"a": "good", "wait": "good", "c": "good"}
    answering(project, answers, providers=[SALTED])
    go = project.write("go", "")
    assert project.run().code == 0
    go.unlink()
    project.write("answers.json", {**answers, "c": "bad"})
    _, table = stop_midway(project, signal.SIGINT, 1, flag)
    result = project.run("--resume", re.search(r"--resume ([\w-]+)", table)[1])
    assert (result.code, result.statuses["c"], result.json["summary"]["resumed_cases"]) == (1, "fail", 1)


def test_the_gate_is_kept_unless_it_is_given_again(project):
    answering(project, {"a": "good", "b": "bad"}, providers=[SALTED])
    assert project.run("--min-pass-rate", 0.5).code == 0
    assert [resumed(project)[0], resumed(project)[0], resumed(project, "--min-pass-rate", 0.9)[0]] == [0, 0, 1]


def test_the_baseline_is_kept_and_the_resumed_run_is_not_its_own(project):
    answering(project, {"known": "bad", "b": "good", "c": "good"}, providers=[SALTED])
    project.run("--no-cache")
    project.write("answers.json", {"known": "bad", "b": "bad", "c": BROKEN})
    assert project.run("--no-cache", "--against", "latest", "--gate", "regressions").code == 3
    project.write("answers.json", {"known": "bad", "b": "bad", "c": "good"})
    for _ in range(2):
        result = project.run("--resume", "latest")
        counts = result.json["comparison"]["counts"]
        assert (result.code, counts["regression"], counts["still_failing"]) == (1, 1, 1)


def test_a_resumed_replay_makes_no_call(project, serve):
    stub = serve()
    project.suite(providers=[stub.provider()], tests=[asks("good")])
    assert project.run("--cache-only").statuses == project.run("--resume", "latest").statuses == {"good": "error"}
    assert stub.requests == []


def test_a_changed_data_file_runs_the_program_again_but_our_own_outputs_do_not(project):
    reading(project, "prompts/system_prompt.txt")
    assert project.run("--report", "out.html", "--report", "out.xml").code == 0
    assert resumed(project) == (0, 1)
    project.write("prompts/system_prompt.txt", "evil")
    assert resumed(project) == (1, 0)


@needs_git
@pytest.mark.parametrize("state", ["tracked", "committed", "edited twice", "untracked", "ignored"])
def test_a_change_anywhere_in_the_work_tree_counts(project, state):
    suite = Project(project.path / "evals")
    reading(suite, "../system_prompt.txt")
    if state in ("untracked", "edited twice", "ignored"):
        (project.path / "system_prompt.txt").unlink()
    if state == "edited twice":
        project.write("system_prompt.txt", "old")
    project.write(".gitignore", "system_prompt.txt" if state == "ignored" else "")
    project.commit()
    project.write("system_prompt.txt", "good")
    assert suite.run("--report", "../out.md").code == 0
    assert resumed(suite) == (0, 1)
    project.write("system_prompt.txt", "evil")
    if state == "committed":
        project.git("commit", "-am", "edit")
    assert resumed(suite) == (1, 0)


@pytest.mark.parametrize("name", ["WORD", "FLAG_KEY"])
def test_a_check_whose_variable_changed_is_graded_again_whatever_its_name(project, name):
    project.suite(tests=[asks("good", checks=[{"type": "jinja", "value": f"output == env.{name}"}])])
    assert project.run(env={name: "good"}).code == 0
    assert resumed(project, env={name: "other"}) == (1, 0)


@pytest.mark.parametrize("form", ["${env:FLAG_KEY}", "{{ env.FLAG_KEY }}"])
def test_a_provider_whose_variable_changed_is_called_again(project, serve, form):
    stub = serve(lambda request: request.json["flag"])
    project.suite(providers=[{"id": "h", "type": "http", "url": stub.url, "body": {"flag": form}}], tests=[asks("a")])
    assert project.run(env={"FLAG_KEY": "good"}).code == 0
    assert resumed(project, env={"FLAG_KEY": "evil"}) == (1, 0)


def test_a_prompt_whose_masked_variable_changed_is_sent_again(project, serve):
    stub = serve(lambda request: "good" if "Zq7" in request.json["q"] else "bad")
    provider = {"id": "h", "type": "http", "url": stub.url, "body": {"q": "{{ prompt }}"}}
    project.suite(providers=[provider], prompts=[{"id": "p", "template": "{{ env.FLAG_KEY }}"}], tests=[asks("a")])
    assert project.run(env={"FLAG_KEY": "Zq7canaryXw93LmTt5Rr8"}).code == 0
    assert resumed(project, env={"FLAG_KEY": "Hh4canaryPp21WwKk6Ss0"}) == (1, 0)


@pytest.mark.parametrize("reply, outcome, called", [(BROKEN, (1, 1), ["b"]), (REFUSAL, (0, 2), [])])
def test_a_fallbacks_answer_is_kept_only_if_the_provider_did_not_err(project, reply, outcome, called):
    spare = {"id": "spare", "type": "echo", "output": "good", "fallback_only": True}
    answering(project, {"a": "good", "b": reply}, providers=[{**SALTED, "fallback": ["spare"]}, spare])
    assert project.run().by_id["b"]["answered_by_provider_id"] == "spare"
    project.write("answers.json", {"a": "good", "b": "bad"})
    calls(project)
    assert (resumed(project), calls(project)) == (outcome, called)


@pytest.mark.parametrize(
    "first, then, has_raw", [([], [], True), (["--no-raw"], [], False), ([], ["--no-raw"], False)], ids=str
)
def test_no_raw_is_kept_and_covers_the_kept_cases(project, serve, first, then, has_raw):
    stub = serve(scripted({"good too": [openai_error(400), echo_model]}))
    project.suite(providers=[stub.provider()], tests=[asks("good"), asks("good too")])
    assert project.run(*first).statuses == {"good": "pass", "good too": "error"}
    result = project.run("--resume", "latest", *then)
    assert (result.code, result.json["summary"]["resumed_cases"]) == (0, 1)
    assert [bool(case.get("raw")) for case in result.cases] == [has_raw] * 2


@pytest.mark.parametrize("words", [[], ["--no-provenance"]], ids=str)
def test_no_provenance_is_kept(project, words):
    project.env |= {"DOMARINN_BRANCH": "main", "CI": "true"}
    project.suite(tests=[asks("good")])
    project.run(*words)
    document = project.run("--resume", "latest").json
    assert [bool(document.get(name)) for name in ("git", "ci", "origin")] == [not words] * 3


@needs_git
@pytest.mark.parametrize("folder", [".", "evals"])
def test_the_first_run_in_a_checkout_is_kept(project, folder):
    reading(Project(project.path / folder), "answer.txt")
    project.commit()
    assert project.run(folder).code == 0
    assert resumed(project, folder) == (0, 1)


@pytest.mark.parametrize("flag", ["--no-cache", "--refresh"])
def test_a_live_result_is_kept_and_a_replay_is_not_when_the_cache_is_bypassed(project, serve, flag):
    stub = serve()
    project.suite(providers=[stub.provider()], tests=[asks("good replayed"), asks("good live")])
    project.run("--limit", 1)
    project.run()
    assert (resumed(project, flag), [request.last_text for request in stub.requests[2:]]) == ((0, 1), ["good replayed"])
