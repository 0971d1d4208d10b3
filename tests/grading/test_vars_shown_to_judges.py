"""With no prompt, a judge is shown the vars as the question, but none that signs in to a provider."""

import json
import re

import pytest

from vendors import judge, strict, verdict, verdict_reply

SECRET = "Zq7canaryXw93LmTt5Rr8"
JUDGED = {
    "faithfulness": {"defaults": {"assert": [{"type": "faithfulness", "context": "Returns take 21 days."}]}},
    "relevance": {"defaults": {"assert": [{"type": "relevance"}]}},
    "prefer": {"prefer": {"rubric": "The shorter is better.", "over": {"provider": "old"}}},
}
each_judge = pytest.mark.parametrize("kind", JUDGED)


def any_verdict(request):
    is_pair = "FIRST ANSWER" in request.last_text
    return verdict_reply(request, {"reasoning": "alike", "winner": "tie"} if is_pair else verdict())


def shown_vars(project, serve, kind, variables, query="", **settings):
    """The vars in each question to the judge. The service must get the secret, and the judge must not."""
    service, grader = serve(lambda request: f"In 21 days, says {request.path[:4]}."), serve(strict(any_verdict))
    settings = {"body": {"q": "{{ q }}"}, **settings}
    providers = [
        {"id": name, "type": "http", "url": f"{service.url}/{name}{query}", **settings} for name in ("old", "new")
    ]
    tests = [{"vars": {"q": "How soon?", **variables}}]
    project.suite(providers=providers, prompts=None, grader=judge(grader), tests=tests, **JUDGED[kind])
    result = project.run(env={"SHOP_LOGIN": SECRET, "OTHER_TOKEN": SECRET[::-1]})
    assert (result.code, len(grader.requests)) == (0, 2), result
    assert all(SECRET in f"{request.path} {request.headers} {request.body}" for request in service.requests)
    assert not any(SECRET.encode() in request.body for request in grader.requests)
    found = [re.search(r"(?s)QUESTION\n(----- \w+ -----)\n(.*?)\n\1", each.last_text)[2] for each in grader.requests]
    assert found[0] == found[1]
    return json.loads(found[0])


@each_judge
@pytest.mark.parametrize("value", [SECRET, "{{ env.SHOP_LOGIN }}"], ids=["typed in", "from the environment"])
@pytest.mark.parametrize(
    "settings",
    [
        {"headers": {"authorization": "Bearer {{ login }}"}},
        {"body": {"q": "{{ q }}", "api_key": "{{ login }}"}},
    ],
    ids=["header", "body"],
)
def test_a_var_that_signs_in_is_left_out(project, serve, kind, value, settings):
    shown = shown_vars(project, serve, kind, {"login": value, "shop": "north"}, **settings)
    assert shown == {"q": "How soon?", "shop": "north"}


@pytest.mark.parametrize("value", [SECRET, "{{ env.SHOP_LOGIN }}"], ids=["typed in", "from the environment"])
@pytest.mark.parametrize(
    "settings",
    [
        {"query": "?key={{ login }}"},
        {"query": "?shop={{ shop }}&key={{ login }}&q={{ q }}"},
        {"headers": {"authorization": "Bearer {{ vars.login }}"}},
        {"headers": {"authorization": "Bearer {{ vars['login'] }}"}},
    ],
    ids=["url", "among other parameters", "through vars", "through an index"],
)
def test_it_is_found_in_a_url_and_behind_vars(project, serve, value, settings):
    shown = shown_vars(project, serve, "relevance", {"login": value, "shop": "north"}, **settings)
    assert shown == {"q": "How soon?", "shop": "north"}


@each_judge
def test_a_known_credential_in_another_var_is_masked(project, serve, kind):
    variables = {"note": {"lines": ["mine is {{ env.SHOP_LOGIN }}", "{{ env.OTHER_TOKEN }}"]}}
    shown = shown_vars(project, serve, kind, variables, headers={"x-api-key": "${env:SHOP_LOGIN}"})
    assert shown == {"q": "How soon?", "note": {"lines": ["mine is ${env:SHOP_LOGIN}", "${env:OTHER_TOKEN}"]}}
