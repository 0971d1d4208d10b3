"""A `model` in `params` is refused if the call would go to one model and be priced as another."""

import pytest

from scripted import DOLLAR_A_CALL, asks
from vendors import any_model, judge

RUBRICS = [{"type": "llm-rubric", "value": "polite"}, {"type": "relevance"}]


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_a_provider_or_a_judge_has_one_model(project, serve, kind):
    stub, params = serve(any_model), {"model": "large"}
    for keys in ({"providers": [stub.provider(kind, params=params)]}, {"grader": judge(stub, kind, params=params)}):
        project.suite(tests=[asks("good")], **keys)
        result = project.cli("validate")
        assert (result.code, "`model` is a key of the provider itself" in result.stderr) == (2, True)


@pytest.mark.parametrize("rubric", RUBRICS, ids=lambda rubric: rubric["type"])
def test_a_rubric_cannot_name_another(project, serve, rubric):
    stub = serve(any_model)
    project.suite(grader=judge(stub), tests=[asks("a", checks=[{**rubric, "params": {"model": "large"}}])])
    for command in ("validate", "run"):
        result = project.cli(command)
        assert (result.code, "give this assertion a `grader`" in result.stderr, stub.requests) == (2, True, [])


def test_a_rubrics_own_grader_is_called_and_priced(project, serve):
    stub = serve(any_model)
    rubric = {**RUBRICS[0], "grader": judge(stub, model="large", pricing=DOLLAR_A_CALL)}
    project.suite(grader=judge(stub), tests=[asks("a", checks=[rubric])])
    result = project.run()
    assert (result.code, result.json["summary"]["grader_cost_usd"], stub.requests[0].json["model"]) == (0, 1, "large")


@pytest.mark.parametrize("model", ["m", None])
def test_the_same_model_or_none_is_sent_as_given(project, serve, model):
    stub, params = serve(any_model), {"model": model}
    tests = [asks("a", checks=[{**RUBRICS[0], "params": params}])]
    project.suite(providers=[stub.provider(params=params)], grader=judge(stub), tests=tests)
    assert (project.run().code, [request.json.get("model") for request in stub.requests]) == (0, [model] * 2)
