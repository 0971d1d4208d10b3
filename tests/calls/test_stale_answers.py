"""Once what gave an answer has changed, the answer is not replayed."""

import pytest

from harness import Project
from scripted import APP, SALTED, answering, asks, calls, says, script
from servers import Server
from stubs import Reply, openai_reply
from vendors import NO_RETRIES

LOOKS_SECRET = ("Zq7canaryXw93LmTt5Rr8", "Hh4canaryPp21WwKk6Ss0")


def replayed(result):
    assert {case["status"] for case in result.cases} <= {"pass", "fail"}, result
    return {case["cell"]["provider_id"] for case in result.cases if case["cached"]}


def with_providers(project, providers):
    answering(project, {"a": "good"}, providers=[{**keys, "id": name} for name, keys in providers.items()])


def service(stub, **keys):
    return {"id": "service", "type": "http", "url": stub.url, **keys}


def changing(serve, wrap=lambda word: word):
    """A stub that answers with its `word`."""
    stub = serve(lambda _: wrap(stub.word))
    stub.word = "good"
    return stub


@pytest.mark.parametrize("values", [("a", "b"), LOOKS_SECRET], ids=["short", "like a key"])
@pytest.mark.parametrize("name", ["MODEL_KEY", "AUTH_MODE", "VARIANT"])
def test_a_value_that_does_not_authenticate_makes_a_new_call_whatever_its_name(project, serve, name, values):
    stub, filled, read = serve(lambda _: openai_reply("good")), f"${{env:{name}}}", f"{{{{ env.{name} }}}}"
    providers = {"model": stub.provider(model=filled), "params": stub.provider(params={"user": filled})}
    providers["base_url"] = stub.provider(base_url=f"{stub.url}/{filled}")
    providers["config"] = {**SALTED, "config": {"flag": filled}}
    providers["salt"] = {**APP, "cache_salt": filled}
    for form, text in (("filled", filled), ("read", read)):
        for part in ("headers", "query", "body"):
            providers[f"model {part} {form}"] = stub.provider(request={"auth": "none", part: {form: text}})
        for part in ("headers", "body"):
            providers[f"http {part} {form}"] = service(stub, cache_salt="1", **{part: {form: text}})
        providers[f"http url {form}"] = service(stub, cache_salt="1", url=f"{stub.url}/{form}?flag={text}")
        providers[f"env {form}"] = {**SALTED, "env": {form: text}}
    with_providers(project, providers)
    first, second = ({name: value} for value in values)
    assert replayed(project.run(env=first)) == set()
    assert replayed(project.run(env=first)) == set(providers)
    assert project.run("--cache-only", env=second).json["summary"]["errored"] == len(providers)
    assert replayed(project.run(env=second)) == set()


def test_a_variable_named_like_a_token_counts_in_a_place_that_does_not_authenticate(project, serve):
    stub, text = serve(lambda _: "good"), "${env:STOP_TOKEN}"
    providers = {
        "query": service(stub, cache_salt="1", url=f"{stub.url}/?stop={text}"),
        "header": service(stub, cache_salt="1", headers={"x-stop": text}),
        "body": service(stub, cache_salt="1", body={"stop": text}),
        "env": {**SALTED, "env": {"STOP": text}},
    }
    with_providers(project, providers)
    assert [replayed(project.run(env={"STOP_TOKEN": value})) for value in ("END", "DONE")] == [set(), set()]


def test_a_replay_notices_a_variable_that_was_not_set_when_it_was_recorded(project, serve):
    stub = serve(lambda request: request.json["flag"])
    with_providers(project, {"h": service(stub, body={"flag": "{{ env.FLAG_KEY | default('good') }}"})})
    assert project.run().code == 0
    assert project.run("--cache-only", env={"FLAG_KEY": "bad"}).cases[0]["error_class"] == "cache_miss"


@pytest.mark.parametrize("name, calls_made, said", [("MODEL_KEY", 3, "no longer holds"), ("VARIANT", 2, "is new")])
def test_only_the_values_of_a_variable_named_like_a_credential_replace_each_other(
    project, serve, name, calls_made, said
):
    stub = serve(lambda request: openai_reply(f"good {request.json['user']}"))
    project.suite(providers=[stub.provider(params={"user": f"${{env:{name}}}"})], tests=[asks("a")])
    assert [project.run(env={name: value}).cases[0]["output"] for value in "aba"] == ["good a", "good b", "good a"]
    assert len(stub.requests) == calls_made
    second, unseen = (project.run("--cache-only", env={name: value}).cases[0] for value in "bc")
    assert second["output"] == (None if name == "MODEL_KEY" else "good b")
    assert unseen["error_class"] == "cache_miss" and said in unseen["error"]


def test_a_variable_in_a_prompt_makes_a_new_call_though_it_is_masked(project, serve):
    stub = serve(lambda request: openai_reply("good" if LOOKS_SECRET[0] in request.last_text else "bad"))
    project.suite(providers=[stub.provider()], tests=[asks("a", "{{ env.FLAG_KEY }}")])
    assert [project.run(env={"FLAG_KEY": value}).code for value in (LOOKS_SECRET[0], *LOOKS_SECRET)] == [0, 0, 1]
    assert len(stub.requests) == 2


def test_providers_that_differ_only_by_a_value_do_not_share_an_answer_in_one_run(project, serve):
    stub = serve(lambda request: request.json["flag"])
    with_providers(project, {n: service(stub, body={"flag": f"${{env:{n}_KEY}}"}, cache_salt="1") for n in "AB"})
    assert [case["output"] for case in project.run(env={"A_KEY": "good", "B_KEY": "bad"}).cases] == ["good", "bad"]


def test_people_with_different_keys_share_answers_and_a_replay_needs_none(project, serve):
    stub = serve(lambda _: openai_reply("good"))
    providers = {
        "api_key_env": stub.provider(api_key_env="MINE", request={}),
        "header": service(stub, cache_salt="1", headers={"Authorization": "Bearer ${env:MINE}"}),
        "template": service(stub, cache_salt="1", headers={"x-api-key": "{{ env.MINE }}"}),
        "query": service(stub, cache_salt="1", url=stub.url + "/?code=${env:MINE}"),
        "body": service(stub, cache_salt="1", body={"api_key": "${env:MINE}"}),
        "env": {**SALTED, "env": {"PGPASSWORD": "${env:MINE}"}},
    }
    with_providers(project, providers)
    assert replayed(project.run(env={"MINE": LOOKS_SECRET[0]})) == set()
    assert replayed(project.run(env={"MINE": LOOKS_SECRET[1]})) == set(providers)
    assert replayed(project.run("--cache-only")) == set(providers)


def test_an_unsalted_service_is_always_called_and_its_newest_answer_is_recorded(project, serve):
    stub = changing(serve)
    project.suite(providers=[service(stub)], runner=NO_RETRIES, tests=[asks("a")])
    assert [project.run().code, project.run("--cache-only").code, len(stub.requests)] == [0, 0, 1]
    stub.word = "bad"
    assert [project.run().code, project.run("--cache-only").code, len(stub.requests)] == [1, 1, 2]
    stub.word = Reply("down", 503)
    assert [project.run().code, project.run("--cache-only").code] == [3, 1]


def test_a_service_that_now_says_nothing_does_not_replay_its_last_good_answer(project, serve):
    stub = changing(serve)
    project.suite(providers=[service(stub)], tests=[asks("a")])
    assert project.run().code == 0
    stub.word = ""
    assert project.run().code == 1
    assert project.run("--cache-only").statuses["a"] != "pass"


def test_resume_keeps_the_results_of_an_unsalted_service_until_its_salt_changes(project, serve):
    stub = serve(lambda _: "old")
    provider = {"id": "app", "type": "http", "url": stub.url}
    project.suite(providers=[provider], tests=[{"vars": {"q": "a"}}])
    assert project.run().code == 0
    stub.respond = lambda _: "new"
    assert project.run("--resume", "latest").cases[0]["output"] == "old"
    project.suite(providers=[{**provider, "cache_salt": "build 2"}], tests=[{"vars": {"q": "a"}}])
    assert project.run("--resume", "latest").cases[0]["output"] == "new"


def test_a_salted_program_is_replayed_for_another_test_unless_a_var_differs(project):
    project.write("bot.py", "def answer(request):\n    return request['test']['id']")
    tests = [{"id": "guest"}, {"id": "admin", "tags": ["admin"]}, {"id": "owner", "vars": {"role": "owner"}}]
    provider = {"id": "bot", "type": "python", "function": "bot.py:answer", "cache_salt": "v1"}
    project.suite(providers=[provider], prompts=None, tests=tests)
    assert [case["output"] for case in project.run("-j", 1).cases] == ["guest", "guest", "owner"]


def test_an_edited_script_is_called_again_and_only_a_replay_takes_the_salts_word(project):
    answering(project, {"a": "good"}, providers=[SALTED])
    assert project.run().code == 0
    project.write("app.py", "def answer(request): return 'bad'")
    assert [project.run(*words).code for words in (["--cache-only"], [], ["--cache-only"])] == [0, 1, 1]
    assert project.run().cases[0]["cached"]


def test_an_edited_checker_is_called_again_despite_its_own_salt(project):
    script(project, [asks("a", checks=[says(True, cache_salt="1")])], providers=[{"id": "echo", "type": "echo"}])
    assert [(project.run().code, calls(project, "checks.log")) for _ in range(2)] == [(0, ["a"]), (0, [])]
    project.write("app.py", "def check(request): return False")
    assert project.run().code == 1


@pytest.mark.parametrize("words", [[], ["--cache-only"]])
def test_a_default_salt_does_not_cache_a_checker(project, words):
    project.write("check.py", "import rules\ndef check(request): return rules.VERDICT")
    project.write("rules.py", "VERDICT = True")
    checker = {"type": "python", "function": "check.py:check"}
    project.suite(defaults={"cache_salt": "1"}, tests=[asks("a", checks=[checker])])
    assert project.run().code == 0
    project.write("rules.py", "VERDICT = False")
    assert project.run(*words).code == 1


def test_refresh_replaces_what_was_stored(project, serve):
    stub = changing(serve, openai_reply)
    project.suite(providers=[stub.provider()], tests=[asks("a", "same"), asks("b", "same")])
    assert project.run().code == 0
    stub.word = "bad"
    steps = (["--no-cache"], [], ["--refresh"], [], ["--cache-only"])
    assert [project.run(*words).code for words in steps] == [1, 0, 1, 1, 1]
    assert len(stub.requests) == 1 + 2 + 1
    assert [project.run("--refresh", other).code for other in ("--no-cache", "--cache-only")] == [2, 2]


def test_refresh_asks_a_salted_checker_again(project):
    project.write("check.py", "def check(request): return open('verdict').read() == 'true'")
    project.write("verdict", "true")
    project.suite(tests=[asks("a", checks=[{"type": "python", "function": "check.py:check", "cache_salt": "1"}])])
    assert project.run().code == 0
    project.write("verdict", "false")
    assert [project.run(*words).code for words in ([], ["--refresh"], [])] == [0, 1, 1]


@pytest.mark.parametrize("word", ["bad", ""], ids=["wrong", "blank"])
def test_refresh_replaces_the_shared_answer_too(tmp_path, serve, word):
    stub = changing(serve, openai_reply)
    with Server(tmp_path / "server") as server:
        mine, theirs = Project(tmp_path / "mine"), Project(tmp_path / "theirs")
        for project in (mine, theirs):
            project.env["DOMARINN_SERVER_URL"] = server.url
            project.suite(providers=[stub.provider()], cache={"backend": "layered"}, tests=[asks("a")])
        assert mine.run().code == 0
        stub.word = word
        assert [mine.run("--refresh").code, mine.run().code, theirs.run().code] == [1, 1, 1]
