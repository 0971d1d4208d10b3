"""A credential that a reply gives token by token, where no mask could find it."""

import json

import pytest

from stubs import Reply, openai_reply
from vendors import NO_RETRIES, asking, column

PIECES = ["Zq7canary", "Xw93LmTt5", "Rr8Vv2Nn6"]
SECRET = "".join(PIECES)
TOKENS = ["It is ", *PIECES, "."]
MASKED = "It is ${env:APP_TOKEN}."


def events(values):
    text = "".join(f"data: {value if isinstance(value, str) else json.dumps(value)}\n\n" for value in values)
    return Reply(text, headers={"content-type": "text/event-stream"})


def lines(values):
    return Reply("".join(json.dumps(value) + "\n" for value in values))


def texts(tokens):
    return [{"id": "m1", "text": token} for token in tokens]


JOINED = "response.events | map(attribute='json.text') | join"
BY_LINE = "map('from_json') | map(attribute='text') | join"
STATUS = {"type": "status", "text": "working"}
FORMS = {
    "events": (lambda tokens: events(texts(tokens)), JOINED),
    "bare events": (events, "response.events | map(attribute='data') | join"),
    "quoted events": (lambda tokens: events(map(json.dumps, tokens)), "response.events | map(attribute='json') | join"),
    "nested": (
        lambda tokens: events({"choices": [{"delta": {"content": token}}]} for token in tokens),
        "response.events | map(attribute='json.choices.0.delta.content') | join",
    ),
    "lines": (lambda tokens: lines(texts(tokens)), f"response.text | lines | {BY_LINE}"),
    "lines with a sentinel": (
        lambda tokens: Reply(lines(texts(tokens)).body + "[DONE]\n"),
        f"(response.text | lines)[:-1] | {BY_LINE}",
    ),
    "status events between": (
        lambda tokens: events(event for token in tokens for event in ({"type": "token", "text": token}, STATUS)),
        "response.events | selectattr('json.type', 'eq', 'token') | map(attribute='json.text') | join",
    ),
}


def write(project, serve, replies, output_expr, *checks):
    stub = serve(lambda request: replies[request.json["q"]])
    provider = {"id": "app", "type": "http", "url": stub.url, "body": {"q": "{{ q }}"}, "output_expr": output_expr}
    provider |= {"headers": {"authorization": "Bearer {{ env.APP_TOKEN }}"}, "cache_salt": "v1"}
    project.env = {"APP_TOKEN": SECRET}
    project.suite(providers=[provider], tests=asking(replies, *checks), runner=NO_RETRIES)


def run_leaving_no_piece(project):
    reports = [word for kind in ("jsonl", "xml", "md", "csv", "html") for word in ("--report", f"out.{kind}")]
    result = project.run(*reports)
    printed = [result, project.cli("view", "--case", "leaks"), project.cli("cache", "export", "export.jsonl")]
    found = {f"output {n}": (each.stdout + each.stderr).encode() for n, each in enumerate(printed)}
    found |= {path.name: path.read_bytes() for path in project.path.rglob("*") if path.is_file()}
    assert [name for name, content in found.items() if any(piece.encode() in content for piece in PIECES)] == []
    return result


@pytest.mark.parametrize("form", FORMS)
def test_it_is_graded_but_neither_stored_nor_cached(project, serve, form):
    reply, output_expr = FORMS[form]
    replies = {"leaks": reply(TOKENS), "sound": reply(["It is ", "safe."])}
    write(project, serve, replies, output_expr, {"type": "not-regex", "value": "nary..93"})
    result = run_leaving_no_piece(project)
    assert [(case["output"], case["status"]) for case in result.cases] == [(MASKED, "fail"), ("It is safe.", "pass")]
    assert column(result, "raw") == {"leaks": None, "sound": replies["sound"].body}
    assert column(project.run(), "cached") == {"leaks": False, "sound": True}


def test_it_is_found_in_a_list_within_one_json_value(project, serve):
    write(project, serve, {"leaks": {"tokens": TOKENS}}, "response.json.tokens | join")
    (case,) = run_leaving_no_piece(project).cases
    assert (case["output"], case["raw"]) == (MASKED, None)


def test_an_answer_that_is_left_in_pieces_is_an_error(project, serve):
    write(project, serve, {"leaks": lines(texts(TOKENS)), "sound": lines(texts(["safe"]))}, "response.text")
    leaks, sound = run_leaving_no_piece(project).cases
    assert (leaks["error_class"], sound["status"]) == ("provider_protocol", "pass")
    assert "join the answer with an output_expr" in leaks["error"]


def test_it_is_found_in_a_field_that_is_not_the_answer(project, serve):
    reply = events({"thought": token, "text": "a"} for token in TOKENS)
    write(project, serve, {"leaks": reply}, JOINED)
    (case,) = run_leaving_no_piece(project).cases
    assert (case["output"], case["raw"]) == ("aaaaa", None)


@pytest.mark.parametrize(
    "reply, said",
    [
        (events(texts(TOKENS)), "output_expr"),
        (lines(texts(TOKENS)), "output_expr"),
        (events([*texts(TOKENS), {"error": "it broke"}]), "it broke"),
        (events([*texts(TOKENS), {"type": "run.failed"}]), "run.failed"),
        (lines([*texts(TOKENS), {"error": "it broke"}]), "it broke"),
        (events(texts(TOKENS))._replace(body=events(texts(TOKENS)).body[:-4]), "in the middle of an event"),
        (Reply(lines(texts(TOKENS)).body[:-4]), "withheld"),
        (Reply(events(texts(TOKENS)).body), "withheld"),
        (lines(texts(TOKENS))._replace(status=500), "HTTP 500: (withheld"),
    ],
    ids=["events", "lines", "an error event", "a failed event", "an error line", "cut", "a cut line", "as json", "500"],
)
def test_no_error_quotes_it(project, serve, reply, said):
    write(project, serve, {"leaks": reply}, "response.json.misspelt")
    assert said in run_leaving_no_piece(project).cases[0]["error"]


def test_an_error_still_quotes_a_stream_that_holds_none(project, serve):
    write(project, serve, {"sound": events(texts(["It is ", "safe."]))}, "response.json.misspelt")
    assert "safe." in project.run().cases[0]["error"]


def test_a_models_logprobs_are_dropped_if_its_answer_holds_one(project, serve):
    def respond(request):
        tokens = TOKENS if request.last_text == "leaks" else ["It is ", "safe."]
        reply = openai_reply("".join(tokens))
        reply["choices"][0]["logprobs"] = {"content": [{"token": token, "logprob": -1} for token in tokens]}
        return reply

    project.env = {"APP_TOKEN": SECRET}
    project.suite(providers=[serve(respond).provider()], tests=asking(["leaks", "sound"]))
    leaks, sound = run_leaving_no_piece(project).cases
    assert (leaks["output"], leaks["raw"]) == (MASKED, None)
    assert sound["raw"]["choices"][0]["logprobs"]["content"][1]["token"] == "safe."
