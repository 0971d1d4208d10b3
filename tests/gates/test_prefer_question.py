"""What the judge of `prefer` is shown of the question."""

import base64
import json

import pytest
from noisy import section

from vendors import judge, verdict_reply

HISTORY = [{"role": "user", "content": "My chain keeps slipping."}]
PICTURE = b"\x89PNG\r\n\x1a\n" + b"0" * 50
BUILD = """
def build(variables):
    return [{"role": "user", "content": [{"type": "file", "path": "scan.png"}, {"type": "text", "text": "Total?"}]}]
"""


@pytest.fixture
def stub(serve):
    return serve(lambda request: verdict_reply(request, {"reasoning": "alike", "winner": "tie"}))


def questions(project, stub, prompts, test):
    providers = [{"id": "app", "type": "echo", "output": "Oil it."}]
    prefer = {"rubric": "The better answer solves it.", "over": {"prompt": "old"}}
    project.suite(providers=providers, prompts=prompts, tests=[test], grader=judge(stub), prefer=prefer)
    assert project.run().code == 0
    return {section(request.last_text, "QUESTION") for request in stub.requests}


def chat(name, system):
    return {"id": name, "messages": [{"role": "system", "content": system}, "history"]}


@pytest.mark.parametrize("variables", [{}, {"bike": "tandem"}])
def test_it_is_the_turns_that_both_prompts_have_and_the_vars(project, stub, variables):
    prompts = [chat("old", "Be brief."), chat("new", "Be kind.")]
    (question,) = questions(project, stub, prompts, {"history": HISTORY, "vars": variables})
    shown = [text in question for text in ("My chain keeps slipping.", "tandem", "Be brief.", "Be kind.", "{}")]
    assert shown == [True, bool(variables), False, False, False]


def test_it_is_the_vars_if_no_turn_is_shared(project, stub):
    prompts = [{"id": name, "template": name + ": {{ q }}"} for name in ("old", "new")]
    (question,) = questions(project, stub, prompts, {"vars": {"q": "Why?"}})
    assert json.loads(question) == {"q": "Why?"}


@pytest.mark.parametrize("include_prompt", [True, False])
def test_the_file_of_a_prompt_function_is_sent_once_with_include_prompt(project, stub, include_prompt):
    project.write("scan.png", PICTURE)
    project.write("prompt.py", BUILD)
    project.suite(
        providers=[{"id": name, "type": "echo", "output": name} for name in ("old", "new")],
        prompts=[{"id": "p", "function": "prompt.py:build"}],
        tests=[{"id": "a"}],
        grader={**judge(stub), "include_prompt": include_prompt},
        prefer={"rubric": "The better answer reads the scan.", "over": {"provider": "old"}},
    )
    assert project.run().code == 0
    copies = [json.dumps(request.json).count(base64.b64encode(PICTURE).decode()) for request in stub.requests]
    assert copies == [int(include_prompt)] * 2
