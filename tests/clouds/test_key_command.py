"""`api_key_command`."""

import sys
import threading

import pytest
from wire import ALL_ROLES, TOKEN_PROGRAM, block, each_form, every_role, fetches, model, roles, stored_bytes, token

from stubs import openai_reply
from vendors import NO_RETRIES, Crowd, asking, column, openai_error

COMMAND = [sys.executable, "fetch.py"]
SIGN_IN = {"request": None, "api_key_command": COMMAND}
TYPED = "Zq7canaryXw93LmTt5Rr8"


@pytest.fixture(autouse=True)
def _program(project):
    project.write("fetch.py", TOKEN_PROGRAM)


def key_of(request):
    return request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")


class Expiring:
    """Takes one token at a time, and moves on to the next after so many answers."""

    def __init__(self, answers, respond=model):
        self.answers, self.respond, self.count, self.lock = answers, respond, 0, threading.Lock()

    def __call__(self, request):
        with self.lock:
            if key_of(request) != token(1 + self.count // self.answers):
                return openai_error(401, "the token has expired", "authentication_error")
            self.count += 1
        return self.respond(request)


@each_form
def test_it_runs_once_for_every_role_and_never_for_a_replay(project, serve, form):
    stub = serve(Expiring(1000))
    project.suite(**every_role(stub, form, **SIGN_IN))
    assert [project.cli(*words).code for words in (["validate"], ["run", "--dry-run"], ["run", "--cache-only"])] == [
        0,
        0,
        3,
    ]
    assert fetches(project) == []
    result = project.run()
    assert (result.code, roles(result)) == (0, ALL_ROLES), result
    assert (project.run("--cache-only").code, project.run().code, len(fetches(project))) == (0, 0, 1)


@each_form
def test_every_role_gets_a_new_token_after_a_401(project, serve, form):
    gate = Expiring(1)
    project.suite(**every_role(serve(gate), form, **SIGN_IN), runner={**NO_RETRIES, "concurrency": 1})
    result = project.run()
    assert (result.code, roles(result), len(fetches(project))) == (0, ALL_ROLES, gate.count), result


def test_a_token_that_expires_three_times_in_1000_cases_loses_none(project, serve):
    stub = serve(Expiring(260, lambda request: openai_reply(request.last_text)))
    project.write("rows.csv", "q\n" + "".join(f"question {n}\n" for n in range(1000)))
    tests = [{"data": "file://rows.csv", "assert": [{"type": "equals", "value": "{{ q }}"}]}]
    project.suite(providers=[block(stub, "chat", id="m", **SIGN_IN)], tests=tests, runner=NO_RETRIES)
    result = project.run("-j", 32)
    assert (result.code, result.json["summary"]["passed"], len(fetches(project))) == (0, 1000, 4)


def test_calls_that_are_refused_together_share_one_new_token(project, serve):
    crowd = Crowd(16, lambda _: openai_error(401))
    stub = serve(lambda request: crowd(request) if key_of(request) == token(1) else model(request))
    project.suite(providers=[block(stub, "chat", id="m", **SIGN_IN)], tests=asking(range(16)))
    assert (project.run("-j", 16).code, crowd.peak, len(fetches(project))) == (0, 16, 2)


def test_a_new_token_that_is_refused_too_ends_the_provider(project, serve):
    stub = serve(lambda request: openai_error(401, f"{key_of(request)} is not valid"))
    project.suite(providers=[block(stub, "chat", id="m", **SIGN_IN)], tests=asking(range(50)))
    result = project.run()
    assert (set(column(result, "error_class").values()), len(fetches(project))) == ({"provider_auth"}, 2)
    assert len(stub.requests) <= 16
    assert "abcdefghijklmnop" not in result.stdout + result.stderr + stored_bytes(project).decode("latin-1")


def test_a_token_that_a_model_repeats_is_masked_everywhere(project, serve):
    stub = serve(lambda request: openai_reply(f"You sent {key_of(request)}"))
    project.suite(providers=[block(stub, "chat", id="m", **SIGN_IN)], tests=asking("q"))
    result = project.run()
    assert result.cases[0]["output"].startswith("You sent ")
    assert token(1) not in result.stdout + result.stderr + stored_bytes(project).decode("latin-1")


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import sys; sys.exit('please log in')", "api_key_command"),
        ("pass", "api_key_command"),
        (f"print('Your token is:'); print('{token(1)}')", "must print the key, and nothing else"),
        (f"import sys; print('{token(1)}'); sys.exit(1)", "api_key_command"),
    ],
)
def test_a_command_that_gives_no_key_runs_once_and_nothing_is_sent(project, serve, code, said):
    stub = serve(model)
    project.write("fetch.py", f"open('fetched.log', 'a').write('ran\\n')\n{code}")
    project.suite(providers=[block(stub, "chat", id="m", **SIGN_IN)], tests=asking(range(20)))
    result = project.run()
    assert (result.code, stub.requests, fetches(project)) == (3, [], ["ran"])
    assert all(case["error_class"] == "provider_auth" and said in case["error"] for case in result.cases), result
    assert token(1) not in result.stdout + result.stderr


def everything_kept(project, result):
    reports = [project.cli("view", "--format", form).stdout for form in ("md", "html", "junit", "csv")]
    return "".join([result.stdout, *reports, stored_bytes(project).decode("latin-1")])


def test_what_a_failing_command_complains_of_is_shown_once_and_never_stored(project, serve):
    project.write("fetch.py", "import sys; sys.exit('the refresh token r7Kq2mZp has expired')")
    project.suite(providers=[block(serve(model), "chat", id="m", **SIGN_IN)], tests=asking("abc"))
    result = project.run()
    assert (result.code, result.stderr.count("the refresh token r7Kq2mZp has expired")) == (3, 1)
    assert "r7Kq2mZp" not in everything_kept(project, result)


@pytest.mark.parametrize("words", [["--client-secret", TYPED], [f"--client-secret={TYPED}"], ["--password", TYPED]])
@pytest.mark.parametrize("status", [0, 1])
def test_a_secret_among_its_arguments_reaches_it_and_is_masked(project, serve, words, status):
    project.write("fetch.py", f"import sys; assert {TYPED!r} in sys.argv[-1]; print({token(1)!r}); sys.exit({status})")
    command = [*COMMAND, "--tenant", "bicycle-shop-01", *words]
    project.suite(
        providers=[block(serve(model), "chat", id="m", request=None, api_key_command=command)], tests=asking("q")
    )
    result = project.run()
    kept = everything_kept(project, result) + result.stderr
    assert (result.code, TYPED in kept, "bicycle-shop-01" in kept) == (3 * status, False, True)


@pytest.mark.parametrize(("auth", "header"), [({}, "authorization"), ({"auth": "api_key"}, "x-api-key")])
def test_a_service_signs_in_with_it(project, serve, auth, header):
    stub = serve(Expiring(2, lambda _: "hello"))
    provider = {"id": "app", "type": "http", "url": stub.url, "body": {"q": "{{ q }}"}, "request": auth}
    project.suite(providers=[{**provider, "api_key_command": COMMAND}], tests=asking("abcd"))
    assert (project.run("-j", 1).code, project.run("--cache-only").code, len(fetches(project))) == (0, 0, 2)
    assert all(header in request.headers for request in stub.requests)


@pytest.mark.parametrize(
    "keys",
    [{"api_key_command": "gcloud auth"}, {"api_key_command": []}, {"api_key_env": "KEY"}, {"request": {"auth": "aws"}}],
)
def test_a_block_that_makes_no_sense_is_refused(project, serve, keys):
    project.suite(providers=[block(serve(model), "chat", id="m", **{**SIGN_IN, **keys})], tests=asking("q"))
    result = project.cli("validate")
    assert result.code == 2 and "api_key_command" in result.stderr, result


@pytest.mark.parametrize("word", ["print-access-token", "application-default"])
def test_a_subcommand_is_no_secret(project, serve, word):
    stub = serve(lambda request: openai_reply(request.last_text))
    provider = block(stub, "chat", id="m", request=None, api_key_command=[*COMMAND, "auth", word])
    project.suite(providers=[provider], tests=asking([f"gcloud auth {word}"]))
    assert project.run().cases[0]["output"] == f"gcloud auth {word}"
    assert project.run("--cache-only").code == 0
