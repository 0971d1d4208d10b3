"""A run that is cut short keeps what finished, is never green, and can be finished."""

import os
import signal
import threading
from xml.etree import ElementTree

import pytest

from programs import needs_git
from scripted import (
    APP,
    BROKEN,
    GOOD,
    REFUSAL,
    SALTED,
    answering,
    asks,
    calls,
    run_folders,
    says,
    script,
    stop_midway,
    wait_until,
)
from stubs import echo_model
from vendors import asking, calls_by_text, column

# The program logs into the suite's folder, so only a salt lets its results be kept. --no-cache shows each call.
ANSWERS = {"a": "good", "b": "good", "wait": "good", "c": "good"}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_ends_the_children_and_keeps_what_finished(project, name):
    answering(project, ANSWERS)
    code, table = stop_midway(project, getattr(signal, name), 2, "--report", "run.xml", "--min-pass-rate", 0)
    assert code == 130 and "--resume" in table
    with pytest.raises(ProcessLookupError):
        os.kill(int((project.path / "waiting").read_text()), 0)
    assert ElementTree.parse(project.path / "run.xml").getroot().get("errors") == "1"
    kept = project.cli("view", "--format", "json")
    assert (kept.json["complete"], kept.statuses) == (False, {"a": "pass", "b": "pass"})


@posix
def test_a_killed_run_is_no_baseline_and_can_be_finished(project):
    answering(project, ANSWERS, providers=[SALTED])
    stop_midway(project, signal.SIGKILL, 2, "--no-cache")
    (folder,) = run_folders(project)
    with (folder / "cases.jsonl").open("ab") as file:
        file.write((folder / "cases.jsonl").read_bytes()[:90])  # a line that the kill cut short
    assert "incomplete" in project.cli("runs").stdout and "✅" not in project.cli("ci-summary").stdout
    assert project.run("--against", folder.name).code == 2
    calls(project)
    result = project.run("--resume", "latest", "--against", "latest")
    assert (result.code, result.json["complete"], result.json["comparison"]) == (0, True, None)
    assert (list(result.statuses), calls(project)) == (list(ANSWERS), ["wait", "c"])


@posix
@pytest.mark.parametrize("words", [["--no-cache"], []], ids=["live", "replayed"])
def test_a_run_that_is_killed_during_a_hanging_call_has_stored_every_case_that_ended(project, serve, words):
    """The hanging case is the first, so all the others end while it waits."""
    names, released = [f"t{n}" for n in range(300)], threading.Event()

    def respond(request):
        if request.last_text == "hangs":
            released.wait(120)
        return echo_model(request)

    stub = serve(respond)
    project.suite(providers=[stub.provider()], tests=asking(names))
    project.run()
    (recording,) = run_folders(project)
    project.suite(providers=[stub.provider()], tests=asking(["hangs", *names]))

    def stored():
        files = [folder / "cases.jsonl" for folder in run_folders(project) if folder != recording]
        return sum(file.read_bytes().count(b"\n") for file in files if file.exists())

    with project.start("run", *words) as process:
        try:
            wait_until(lambda: stored() == len(names) and "hangs" in calls_by_text(stub))
        finally:
            process.kill()
            process.wait()
            released.set()
    stub.requests.clear()
    resumed = project.run("--resume", "latest")
    assert (resumed.code, resumed.json["summary"]["resumed_cases"], calls_by_text(stub)) == (0, 300, {"hangs": 1})
    assert column(resumed, "output") == {name: name for name in ["hangs", *names]}


@posix
def test_an_interrupted_resume_loses_nothing_of_the_run_it_resumed(project):
    answers = {"wait": "good", **{f"t{n}": "good" for n in range(100)}}
    answering(project, {**answers, **dict.fromkeys(list(answers)[:80], BROKEN)}, providers=[SALTED])
    (project.path / "go").touch()
    project.run("--no-cache")
    (project.path / "go").unlink()
    answering(project, answers, providers=[SALTED])
    stop_midway(project, signal.SIGINT, 0, "--resume", "latest")
    calls(project)
    assert project.run("--resume", "latest").code == 0
    assert calls(project) == list(answers)[:80]


def test_only_what_is_missing_errored_or_changed_is_run(project):
    def suite(changed):
        word = "absent" if changed else "good"
        project.write("schema.json", {"type": "string" if changed else "object"})
        project.write("word.txt", word)
        project.env["WORD"] = word
        tests = [
            asks("kept", "good", tags=[word]),
            asks("failed"),
            asks("errored"),
            asks("var", word),
            asks("value", "good", [{**GOOD, "value": word}]),
            asks("file", "good", [{**GOOD, "value": {"$file": "word.txt"}}]),
            asks("schema", "{}", [{"type": "is-json", "schema": {"$file": "schema.json"}}]),
            asks("negated", "good", [{**GOOD, "negate": changed}]),
            asks("transform", "good", [{**GOOD, "transform": "output[1:]" if changed else "output"}]),
            asks("env", "good", [{"type": "jinja", "value": "output == env.WORD"}]),
            asks("threshold", "bad", threshold=float(changed)),
            asks("expected", "good", expect_fail=changed),
            asks("checker", "good", [says(not changed)]),
            asks("salt", "good", cache_salt="$digest: word.txt"),
            *[asks("added")] * changed,
        ]
        script(project, tests, {"errored": "good" if changed else BROKEN}, providers=[SALTED])
        return [test["id"] for test in tests]

    suite(False)
    project.run("--no-cache")
    calls(project)
    names = suite(True)
    resumed = project.run("--resume", "latest")
    assert calls(project) == names[2:]
    assert resumed.statuses == project.run().statuses and resumed.by_id["kept"]["tags"] == ["absent"]


def test_a_changed_provider_or_script_is_run_again(project):
    answering(project, {"a": "good"})
    project.run()
    project.suite(providers=[{**APP, "config": {"a": "bad"}}], tests=[asks("a")])
    assert project.run("--resume", "latest").code == 1
    project.write("app.py", "def answer(request): return 'good'")
    assert project.run("--resume", "latest").code == 0


def test_a_case_whose_fallback_broke_is_tried_again(project):
    def suite(spare_says):
        spare = {**APP, "id": "spare", "fallback_only": True, "function": "spare.py:answer"}
        project.write("spare.py", f"def answer(request): return {spare_says!r}")
        answering(project, {"a": REFUSAL, "b": "good"}, providers=[{**APP, "fallback": ["spare"]}, spare])

    suite(BROKEN)
    assert project.run().statuses["a"] == "fail"
    suite("good")
    assert project.run("--resume", "latest").statuses["a"] == "pass"


def test_a_fallbacks_answer_is_kept_only_while_that_fallback_would_give_it(project):
    def resumed(*words, chain=("spare",), spare_says="good"):
        spare = {**SALTED, "id": "spare", "fallback_only": True, "config": {"a": spare_says}}
        project.suite(providers=[{**SALTED, "fallback": list(chain)}, spare], tests=[asks("a"), asks("b")])
        case = project.run("--no-cache", *words).by_id["a"]
        return case["status"], case["answered_by_provider_id"], calls(project)

    answering(project, {"a": REFUSAL, "b": "good"})
    assert resumed()[:2] == ("pass", "spare")
    resume = ("--resume", run_folders(project)[0].name)
    assert resumed(*resume) == ("pass", "spare", [])
    assert resumed(*resume, "--no-fallback") == ("fail", None, ["a"])
    assert resumed(*resume, chain=()) == ("fail", None, ["a"])
    assert resumed(*resume, spare_says="bad") == ("fail", "spare", ["a", "a"])


def test_resume_covers_what_the_earlier_run_did(project):
    answering(project, {"a": "good", "b": BROKEN, "left out": "good"})
    project.run("--filter", "?", "--repeat", 2)
    calls(project)
    assert (len(project.run("--resume", "latest").cases), calls(project)) == (4, ["b", "b"])


def test_resume_needs_a_run_of_this_suite(project):
    answering(project, {"a": "good"}, suite="one")
    run_id = project.run().json["run_id"]
    answering(project, {"a": "good"}, suite="two")
    assert [project.run(f"--resume={name}").code for name in ("latest", run_id, "")] == [2, 2, 2]


@pytest.mark.parametrize("role", ["provider", "checker"])
def test_a_program_whose_imports_were_edited_is_run_again(project, role):
    project.write(
        "main.py", "from bot import logic\ndef answer(request): return logic.SAY[request['domarinn']['kind']]"
    )
    project.write("bot/logic.py", "SAY = {'provider': 'good', 'assert': True}")
    program = {"type": "python", "function": "main.py:answer"}
    if role == "provider":
        project.suite(providers=[{"id": "app", **program}], tests=[asks("a")])
    else:
        project.suite(tests=[asks("a", checks=[program])])
    assert project.run().code == 0
    assert project.run("--resume", "latest").json["summary"]["resumed_cases"] == 1
    project.write("bot/logic.py", "SAY = {'provider': 'wrong', 'assert': False}")
    assert project.run("--resume", "latest").code == 1


@needs_git
def test_a_fresh_checkout_of_the_same_commit_is_no_edit(project):
    project.write("quiet.py", "def answer(request): return 'good'")
    project.suite(providers=[{**APP, "function": "quiet.py:answer"}], tests=[asks("a")])
    project.write("helper.py", "")
    project.commit()
    project.run()
    (project.path / "helper.py").touch()
    assert project.run("--resume", "latest").json["summary"]["resumed_cases"] == 1
    project.write("untracked.py", "")
    assert project.run("--resume", "latest").json["summary"]["resumed_cases"] == 0
