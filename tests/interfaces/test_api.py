"""domarinn as a library, and inside pytest."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import SkipTest
from xml.etree import ElementTree

import pytest

import domarinn
from harness import Project, clean_env
from scripted import APP, BROKEN, DOLLAR_A_CALL, REFUSAL, answering, asks, calls, run_folders, script
from vendors import judge, verdict_reply

SKIPPING = {"skip_on_empty_reason": ["refusal"]}


@pytest.fixture(autouse=True)
def inside(project, monkeypatch):
    monkeypatch.chdir(project.path)
    for name in os.environ.keys() - clean_env().keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)


def python(project, *words):
    return subprocess.run([sys.executable, *words], cwd=project.path, env=clean_env(), capture_output=True, text=True)


def test_run_gives_the_run_and_stores_it(project, capfd):
    answering(project, {"a": "good", "b": "bad", "c": BROKEN})
    run = domarinn.run(project.path, filters=["a", "b"], repeat=2)
    assert (run.ok, run.exit_code, run.summary["passed"], run.reason) == (False, 1, 2, "2 cases failed")
    failed = list(run.cases("fail"))
    assert [(case.test_id, case.repeat, case.output, case.ok) for case in failed] == [
        ("b", n, "bad", False) for n in (0, 1)
    ]
    assert 'contains "good"' in failed[0].message
    assert capfd.readouterr() == ("", "")
    for name in ("latest", run.run_id):
        assert [case.data for case in domarinn.load_run(name).cases()] == project.cli("view", "--format", "json").cases
    assert domarinn.run().exit_code == 3
    assert len(list(run.cases())) == 4


def test_a_red_run_or_case_is_not_true(project):
    """`assert domarinn.run(...)` is what people will write."""
    answering(project, {"a": "good", "b": "bad"})
    run = domarinn.run()
    assert not run and domarinn.run(filters=["a"])
    assert [bool(case) for case in run.cases()] == [True, False]


@pytest.mark.parametrize(
    "options",
    [
        {"path": "absent"},
        {"tags": ["absent"]},
        {"repeat": 0},
        {"gate": "some"},
        {"shard": "1/2"},
        {"against": "absent"},
    ],
)
def test_a_mistake_raises(project, options):
    answering(project, {"a": "good"})
    with pytest.raises(domarinn.UsageError):
        domarinn.run(**options)
    assert not calls(project)


def test_load_run_raises_if_there_is_none():
    with pytest.raises(domarinn.UsageError):
        domarinn.load_run()


def test_a_second_run_sees_edited_files_and_variables(project, monkeypatch):
    providers = [{**APP, "cache_salt": "$digest: app.py"}, {"id": "echo", "type": "echo"}]
    project.suite(
        providers=providers, prompts=[{"id": "p", "template": "file://p.txt"}], tests=[asks("a", "{{ env.Q }}")]
    )
    for word in ("one", "three"):
        monkeypatch.setenv("Q", word)
        project.write("p.txt", word + " {{ q }}")
        project.write("app.py", f"def answer(request): return {word!r}")
        assert [case.output for case in domarinn.run().cases()] == [word, f"{word} {word}"]


def test_a_run_leaves_the_process_as_it_was(project):
    def state():
        handlers = [signal.getsignal(number) for number in sorted(signal.valid_signals())]
        return handlers, dict(os.environ), os.getcwd(), list(sys.path), sys.getrecursionlimit()

    answering(project, {"a": "good"})
    before, threads = state(), set(threading.enumerate())
    assert domarinn.run().ok and state() == before
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


def test_runs_from_several_threads(project):
    for n in range(3):
        answering(Project(project.path / str(n)), {"a": f"good {n}"})
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(domarinn.run, "012"))
    assert [case.output for run in runs for case in run.cases()] == ["good 0", "good 1", "good 2"]


def test_importing_has_no_side_effects(project):
    state = "(signal.getsignal(2), signal.getsignal(15), threading.active_count(), dict(os.environ), os.listdir(),"
    state += " gc.get_freeze_count(), csv.field_size_limit(), yaml.safe_load('[no, 1e3]'), logging.root.handlers[:])"
    code = f"import csv, gc, logging, os, signal, threading, yaml; a = {state}; import domarinn; assert a == {state}"
    done = python(project, "-c", code)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_suite_as_pytest_tests(project):
    tests = [asks("good"), asks("bad"), asks("broken"), asks("skipped"), asks("xpass", "good", expect_fail=True)]
    script(project, [*tests, asks("xfail", expect_fail=True)], {"broken": BROKEN, "skipped": REFUSAL}, runner=SKIPPING)
    source = """
        import domarinn, pytest

        @pytest.mark.parametrize("case", domarinn.cases("."), ids=str)
        def test_eval(case, tmp_path, monkeypatch):
            monkeypatch.chdir(tmp_path)
            case.check()
        """
    project.write("test_eval.py", source)
    done = python(project, "-m", "pytest", "--junitxml=out.xml", "--basetemp=temp")
    cases = ElementTree.parse(project.path / "out.xml").findall(".//testcase")
    marks = {case.get("name").split("[")[1].split("-")[0]: case[0].tag if len(case) else "pass" for case in cases}
    assert marks == {
        "good": "pass",
        **dict.fromkeys(("bad", "broken", "xpass"), "failure"),
        **dict.fromkeys(("skipped", "xfail"), "skipped"),
    }
    assert done.returncode == 1 and 'contains "good": not found in "bad"' in done.stdout
    assert sorted(calls(project)) == sorted(marks)


def test_each_case_is_checked_alone_from_one_run(project):
    tests = [asks("good", tags=["smoke"]), asks("bad"), asks("known", expect_fail=True)]
    project.suite(tests=tests)
    good, _, bad, _, known, _ = cases = domarinn.cases(repeat=2)
    assert len(set(map(str, cases))) == 6
    assert (good.test_id, list(good.tags)) == ("good", ["smoke"])
    assert [case.check().repeat for case in cases[:2]] == [0, 1]
    with pytest.raises(AssertionError, match='contains "good"'):
        bad.check()
    with pytest.raises(SkipTest):
        known.check()
    assert len(run_folders(project)) == 1
    for name, value in {"gate": "regressions", "min_pass_rate": 0.5}.items():
        with pytest.raises(domarinn.UsageError, match=f"{name} judges a whole run"):
            domarinn.cases(**{name: value})


def test_collecting_calls_nothing_and_a_missing_key_fails_each_case(project, serve):
    stub = serve()
    answering(
        project, {"a": "good"}, providers=[APP, {"id": "m", "type": "openai", "model": "m", "base_url": stub.url}]
    )
    for case in domarinn.cases():
        with pytest.raises(AssertionError, match="OPENAI_API_KEY"):
            case.check()
    assert (calls(project), stub.requests) == ([], [])


def test_cases_are_not_green_if_the_run_has_no_opinion(project):
    answering(project, {"a": REFUSAL}, runner=SKIPPING)
    with pytest.raises(AssertionError, match="no opinion"):
        domarinn.cases()[0].check()
    script(project, [])
    with pytest.raises(domarinn.UsageError):
        domarinn.cases()


def test_a_case_that_the_cap_cut_off_is_not_green(project):
    answering(project, {name: {"output": "good", "cost_usd": 1} for name in "ab"})
    first, second = domarinn.cases(max_cost=1)
    assert first.check().output == "good"
    with pytest.raises(AssertionError, match="did not run"):
        second.check()


def test_a_status_that_does_not_exist_is_refused(project):
    answering(project, {"a": "bad"})
    with pytest.raises(domarinn.UsageError, match=r'unknown status "failed".*"fail"'):
        domarinn.run().cases("error", "failed")


@pytest.mark.parametrize("max_cost", [1, 99])
def test_no_case_is_green_if_the_run_stopped_after_the_last_of_them(project, serve, max_cost):
    stub = serve(lambda request: verdict_reply(request, {"reasoning": "alike", "winner": "tie"}))
    project.suite(
        providers=[{"id": name, "type": "echo", "output": f"good and {name}"} for name in ("old", "new")],
        tests=[asks("a"), asks("b")],
        grader=judge(stub, pricing=DOLLAR_A_CALL),
        prefer={"rubric": "The shorter is better.", "over": {"provider": "old"}},
    )
    cases = domarinn.cases(max_cost=max_cost, concurrency=1)
    assert len(cases) == 4
    for case in cases:
        if max_cost == 1:
            with pytest.raises(AssertionError, match="the cases ran, but not all that follows them"):
                case.check()
        else:
            assert case.check().status == "pass"


def test_a_case_is_not_checked_again_under_other_variables(project, monkeypatch):
    answering(project, {"a": "good"})
    (case,) = domarinn.cases()
    monkeypatch.setenv("MODE", "careful")
    assert case.check().status == "pass"
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "another test")
    assert case.check().status == "pass"
    monkeypatch.setenv("MODE", "quick")
    with pytest.raises(AssertionError, match="checked before with other environment variables"):
        case.check()
    assert calls(project) == ["a"]
