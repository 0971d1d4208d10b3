"""`run --failed`: only what was red, and no claim about it."""

import pytest

from scripted import APP, BROKEN, GOOD, answering, asks, calls, script

ANSWERS = {"a": "good", "b": "bad", "c": BROKEN, "d": "good"}
MENDED = dict.fromkeys(ANSWERS, "good")


def test_it_runs_only_what_was_red_and_says_so(project):
    tests = [*map(asks, ANSWERS), asks("xpass", "good", expect_fail=True), asks("xfail", "bad", expect_fail=True)]
    script(project, tests, ANSWERS)
    first = project.run().json["run_id"]
    calls(project)
    result = project.run("--failed")
    assert (sorted(calls(project)), result.json["filters"]["failed"]) == (["b", "c", "xpass"], first)
    for form in ("table", "md", "html"):
        assert "a partial run" in project.cli("view", "--format", form).stdout.lower(), form


def test_a_test_runs_only_in_the_columns_where_it_was_red_and_with_its_repeats(project):
    script(
        project, [asks("a", "good"), asks("b", "bad")], providers=[APP, {**APP, "id": "new", "config": {"bad": "good"}}]
    )
    project.run("--repeat", 2)
    cells = [(case["cell"]["provider_id"], case["cell"]["test_id"]) for case in project.run("--failed").cases]
    assert cells == [("app", "b")] * 2


def test_each_try_narrows_until_nothing_is_left_and_a_run_can_be_named(project):
    answering(project, ANSWERS)
    first = project.run("--out", "first.json")
    assert first.code == 3
    answering(project, {**MENDED, "b": "bad"})
    assert project.run("--failed").statuses == {"b": "fail", "c": "pass"}
    answering(project, MENDED)
    assert project.run("--failed").statuses == {"b": "pass"}
    nothing = project.cli("run", "--failed")
    assert (nothing.code, "no case that was red" in nothing.stderr) == (2, True)
    assert project.cli("run", "--failed", "--allow-empty").code == 0
    assert list(project.run("--failed", "first.json").statuses) == ["b", "c"]
    assert list(project.run("--failed", "first.json", "--filter", "c").statuses) == ["c"]


def test_the_word_after_it_may_be_the_suite(project):
    project.suite(tests=[asks("a", "good"), asks("b", "bad")])
    project.write("evals/domarinn.yaml", (project.path / "domarinn.yaml").read_text())
    (project.path / "domarinn.yaml").unlink()
    project.run("evals")
    assert project.run("--failed", "evals").statuses == {"b": "fail"}


@pytest.mark.parametrize("words", [[], ["no-such-run"]])
def test_it_needs_a_run(project, words):
    answering(project, ANSWERS)
    assert (project.cli("run", "--failed", *words).code, calls(project)) == (2, [])


def test_it_makes_no_claim_and_is_no_baseline(project):
    names = [f"t{n}" for n in range(9)]
    providers = [APP, {**APP, "id": "other"}]
    answering(project, dict.fromkeys(names, "bad"), providers=providers)
    first = project.run().json["run_id"]
    answering(project, dict.fromkeys(names, "good"), providers=providers)
    result = project.run("--failed", "--against", first)
    assert (result.json["comparison"]["counts"]["fix"], result.json["comparison"].get("paired")) == (18, None)
    assert not result.json["stats"].get("pairs")
    assert "noise" not in project.cli("view").stdout + project.cli("diff", first, "latest").stdout
    assert project.run("--against", "latest").json["comparison"]["base"] == first
    assert project.cli("run", "--failed", first, "--against", first, "--gate", "significant").code == 2


def test_no_claim_is_made_when_it_is_the_base_either(project):
    names = [f"t{n}" for n in range(9)]
    answering(project, dict.fromkeys(names, "bad"))
    first = project.run().json["run_id"]
    answering(project, dict.fromkeys(names, "good"))
    partial = project.run("--failed").json["run_id"]
    assert "noise" not in project.cli("diff", partial, first).stdout


def test_a_gate_whose_tests_passed_is_left_out(project):
    gates = [{"figure": "pass_rate", "min": 1, "tag": "core"}]
    project.suite(tests=[asks("a", "good", [GOOD], tags=["core"]), asks("b", "bad")], gates=gates)
    project.run()
    result = project.run("--failed")
    assert (result.code, result.json["gates"][0]["status"]) == (1, "left_out")


def test_after_an_unfinished_run_it_covers_only_the_cases_that_ran(project):
    answering(project, {name: {"output": "bad", "cost_usd": 1} for name in "abc"})
    assert project.run("--max-cost", 1).code == 3
    assert project.run("--failed").statuses == {"a": "fail"}
