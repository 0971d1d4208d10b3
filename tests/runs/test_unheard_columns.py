"""`run` and `diff` have no opinion if a column has no graded answer of its own."""

import pytest

from scripted import BROKEN, REFUSAL, asks

PROGRAM = """
import json

def answer(request):
    with open("answers.json") as file:
        return json.load(file).get(request["prompt"]["text"], "good")
"""
APP = {"id": "app", "type": "python", "function": "app.py:answer"}
SPARE = {"id": "spare", "type": "echo", "output": "good", "fallback_only": True}
FALLING_BACK = {"providers": [{**APP, "fallback": ["spare"]}, SPARE]}
SKIPPING = {"providers": [APP], "runner": {"skip_on_empty_reason": ["refusal"]}}
PROMPTS = [{"id": name, "template": name + " {{ q }}"} for name in ("old", "new")]
each_cause = pytest.mark.parametrize(
    "reply, keys",
    [(BROKEN, FALLING_BACK), (REFUSAL, FALLING_BACK), (REFUSAL, SKIPPING)],
    ids=["an error and a fallback", "a refusal and a fallback", "skipped"],
)


def run(project, answers, keys, *words):
    project.write("app.py", PROGRAM)
    project.write("answers.json", answers)
    project.suite(prompts=PROMPTS, tests=[asks("a"), asks("b")], **keys)
    return project.run(*words)


@each_cause
def test_one_prompt_does_not_speak_for_another(project, reply, keys):
    assert run(project, {}, keys).code == 0
    result, diff = run(project, {"new a": reply, "new b": reply}, keys), project.cli("diff", "latest", "latest")
    said = 'the provider "app" gave no graded answer of its own to the prompt "new"'
    assert (result.code, said in result.json["verdict"]["reason"]) == (2, True)
    assert (diff.code, said in diff.stderr) == (2, True)
    assert "✅" not in project.cli("diff", "latest", "latest", "--format", "md").stdout
    assert project.run("--prompt", "old").code == 0


@each_cause
def test_one_answer_of_its_own_is_enough(project, reply, keys):
    run(project, {}, keys)
    assert (run(project, {"new a": reply}, keys).code, project.cli("diff", "latest", "latest").code) == (0, 0)


def test_a_column_that_is_heard_again_is_green(project):
    run(project, {"new a": REFUSAL, "new b": REFUSAL}, SKIPPING)
    assert (run(project, {}, SKIPPING).code, project.cli("diff", "latest", "latest").code) == (0, 0)


def test_a_regression_in_another_column_is_still_named(project):
    run(project, {}, SKIPPING)
    run(project, {"old a": "bad", "new a": REFUSAL, "new b": REFUSAL}, SKIPPING)
    assert project.cli("diff", "latest", "latest").code == 1
