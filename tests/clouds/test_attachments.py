"""Images and PDFs in a prompt."""

import base64
import hashlib
import os
import shutil
import subprocess
import sys

import pytest
from wire import FORMS, PDF, PNG, RUBRIC, Said, block, each_form, files_of, form_of, mark, model, stored_bytes, whole

from harness import COMMAND, clean_env
from vendors import asking, column

FILE = {"type": "file", "path": "{{ q }}"}
ASK = [{"type": "text", "text": "Read"}, FILE]
PROMPTS = [{"id": "p", "messages": [{"role": "user", "content": ASK}]}]
KINDS = {
    "a.png": ("image/png", PNG),
    "b.pdf": ("application/pdf", PDF),
    "c.jpg": ("image/jpeg", b"\xff\xd8\xff\xe0 jpeg"),
    "d.gif": ("image/gif", b"GIF89a gif"),
    "e.webp": ("image/webp", b"RIFF\n\0\0\0WEBP webp"),
    "misnamed.jpg": ("image/png", PNG + b"more"),
}
READER = """
def answer(request):
    blocks = [part for turn in request["prompt"]["messages"] for part in turn["content"] if "path" in part]
    return " ".join(f"{part['path']} {part['media_type']} {len(open(part['path'], 'rb').read())}" for part in blocks)

def judge(request):
    return {"pass": True, "score": 1, "reasoning": answer(request)}
"""


@pytest.fixture(autouse=True)
def _files(project):
    for name, (_, content) in KINDS.items():
        project.write(name, content)
    project.write("reader.py", READER)


@each_form
def test_each_kind_is_sent_in_the_vendors_form(project, serve, form):
    stub = serve(model)
    project.suite(providers=[block(stub, form, id="m")], prompts=PROMPTS, tests=asking(KINDS))
    result = project.run("-j", 1)
    assert column(result, "output") == {name: f"Read {kind}:{mark(data)}" for name, (kind, data) in KINDS.items()}
    parts = [request.json.get("messages", request.json.get("input"))[0]["content"] for request in stub.requests[:2]]
    assert [part["type"] for content in parts for part in content] == {
        "chat": ["text", "image_url", "text", "file"],
        "responses": ["input_text", "input_image", "input_text", "input_file"],
        "messages": ["text", "image", "text", "document"],
    }[form]


@each_form
def test_the_key_follows_the_content(project, serve, form):
    stub = serve(model)
    project.suite(providers=[block(stub, form, id="m")], prompts=PROMPTS, tests=asking(["a.png"]))
    cached = []
    for content in (PNG, PNG, PNG[:-1] + b"!", PNG):
        project.write("a.png", content)
        case = project.run().cases[0]
        assert mark(content) in case["output"]
        cached.append(case["cached"])
    assert cached == [False, True, False, True]


def test_runs_caches_and_exports_hold_only_the_digest(project, serve):
    content = PNG + os.urandom(400_000)
    project.write("a.png", content)
    stub = serve(model)
    project.suite(
        providers=[block(stub, form, id=form) for form in FORMS],
        grader={"provider": block(stub, "chat"), "include_prompt": True},
        prompts=PROMPTS,
        tests=asking(["a.png"], RUBRIC),
    )
    result = project.run()
    assert result.code == 0 and hashlib.sha256(content).hexdigest() in result.stdout
    assert project.cli("cache", "export", "calls.jsonl", "--run", "latest").code == 0
    export = (project.path / "calls.jsonl").read_bytes()
    assert hashlib.sha256(content).hexdigest().encode() in export
    kept = stored_bytes(project) + export + result.stdout.encode()
    assert len(kept) < len(content) and base64.b64encode(content)[600:640] not in kept
    shutil.rmtree(project.path / ".domarinn")
    assert project.cli("cache", "import", "calls.jsonl").code == 0
    assert project.run("--cache-only").code == 0


def test_the_html_report_holds_each_image_once(project, serve):
    stub = serve(model)
    tests = [{"id": name, "vars": {"q": "a.png"}, "assert": [{"type": "equals", "value": name}]} for name in "xy"]
    project.suite(providers=[block(stub, form, id=form) for form in FORMS], prompts=PROMPTS, tests=tests)
    assert project.cli("run", "--format", "html").stdout.count(base64.b64encode(PNG).decode()) == 1


def test_a_file_that_may_not_be_sent_is_that_cases_error(project, serve, tmp_path):
    (tmp_path / "outside.png").write_bytes(PNG)
    (project.path / "link.png").symlink_to(tmp_path / "outside.png")
    project.write(".env.png", PNG)
    project.write("notes.png", "only text")
    with project.write("huge.png", PNG).open("ab") as huge:
        huge.truncate(40_000_000)
    names = [
        "../outside.png",
        tmp_path / "outside.png",
        "link.png",
        ".env.png",
        "notes.png",
        "huge.png",
        "gone.png",
        ".",
    ]
    stub = serve(model)
    project.suite(providers=[block(stub, "chat", id="m")], prompts=PROMPTS, tests=asking([*names, "a.png"]))
    result = project.run()
    assert column(result, "error_class") == {**dict.fromkeys(map(str, names), "render_failed"), "a.png": None}
    assert (result.code, len(stub.requests)) == (2, 1)


@pytest.mark.parametrize("kind", ["http", "echo"])
@pytest.mark.parametrize("where", ["prompt", "history", "turn"])
def test_a_provider_that_cannot_send_a_file_never_drops_it(project, serve, kind, where):
    stub = serve(lambda _: "hello")
    keys = {"url": stub.url, "body": {"message": "{{ prompt }}"}} if kind == "http" else {}
    more = {
        "history": {"history": [{"role": "user", "content": ASK}, {"role": "assistant", "content": "Done."}]},
        "turn": {"turns": [{"user": ASK}]},
    }
    project.suite(
        providers=[{"id": "app", "type": kind, **keys}],
        tests=[{**asking(["a.png"])[0], **more.get(where, {})}],
        **({"prompts": PROMPTS} if where == "prompt" else {}),
    )
    case = project.run().cases[0]
    assert case["error_class"] == "render_failed" and 'cannot send the file "a.png"' in case["error"]


@pytest.mark.parametrize("role", ["system", "assistant"])
def test_a_file_belongs_in_a_user_turn(project, role):
    project.suite(prompts=[{"id": "p", "messages": [{"role": role, "content": ASK}]}], tests=asking(["a.png"]))
    result = project.cli("validate")
    assert result.code == 2 and "user turn" in result.stderr


def test_a_program_gets_the_path_and_its_key_follows_the_content(project):
    provider = {"id": "app", "type": "python", "function": "reader.py:answer", "cache_salt": "1"}
    project.suite(providers=[provider], prompts=PROMPTS, tests=asking(["a.png"]))
    for content, cached in ((PNG, False), (PNG, True), (PNG + b"more", False)):
        project.write("a.png", content)
        case = project.run(project.path, cwd=project.path.parent).cases[0]
        assert (case["output"], case["cached"]) == (f"a.png image/png {len(content)}", cached)


@each_form
def test_a_scripted_turn_sends_a_file_and_later_turns_keep_it(project, serve, form):
    stub = serve(model)
    turns = [{"user": ASK, "assert": [{"type": "contains", "value": mark(PDF)}]}, {"user": "Again"}]
    project.suite(
        providers=[block(stub, form, id="m")],
        prompts=None,
        tests=[{"vars": {"q": "b.pdf"}, "turns": turns, "user": {"instructions": "Ask."}}],
        grader={"provider": block(stub, form, model="user")},
    )
    result = project.run()
    assert (result.code, result.cases[0]["output"]) == (0, f"Where is it? application/pdf:{mark(PDF)}"), result
    to_user = [request for request in stub.requests if request.json["model"] == "user"]
    assert to_user and all(b"b.pdf" in request.body and not files_of(request.json) for request in to_user)


def test_a_prompt_function_can_name_a_file(project, serve):
    project.write("build.py", "def turns(v): return [{'role': 'user', 'content': [{'type': 'file', 'path': v['q']}]}]")
    prompts = [{"id": "p", "function": "build.py:turns"}]
    project.suite(providers=[block(serve(model), "chat", id="m")], prompts=prompts, tests=asking(["a.png"]))
    result = project.run()
    assert result.cases[0]["output"] == f" image/png:{mark(PNG)}", result


@each_form
@pytest.mark.parametrize("shown", [False, True])
def test_a_judge_sees_the_files_only_with_include_prompt(project, serve, form, shown):
    answers, judge = serve(lambda _: whole("chat", Said("Total: 40"))), serve(model)
    project.suite(
        providers=[block(answers, "chat", id="m")],
        grader={"provider": block(judge, form), "include_prompt": shown},
        prompts=PROMPTS,
        tests=[{**asking(["a.png"], RUBRIC)[0], "turns": [{"user": [{"type": "file", "path": "b.pdf"}]}]}],
    )
    assert project.run().code == 0
    assert files_of(judge.requests[0].json) == ([KINDS["a.png"], KINDS["b.pdf"]] if shown else [])
    project.write("a.png", PNG + b"changed")
    assert (project.run().code, len(judge.requests)) == (0, 2 if shown else 1)


def test_a_ready_made_rubric_sends_them_without_it(project, serve):
    answers, judge = serve(lambda _: whole("chat", Said("Total: 40"))), serve(model)
    project.suite(
        providers=[block(answers, "chat", id="m")],
        grader={"provider": block(judge, "chat")},
        prompts=PROMPTS,
        tests=asking(["a.png"], {"type": "relevance"}),
    )
    assert (project.run().code, files_of(judge.requests[0].json)) == (0, [KINDS["a.png"]])


def test_a_program_that_judges_gets_the_path(project, serve):
    project.suite(
        providers=[block(serve(model), "chat", id="m")],
        grader={"provider": {"type": "python", "function": "reader.py:judge"}, "include_prompt": True},
        prompts=PROMPTS,
        tests=asking(["a.png"], RUBRIC),
    )
    result = project.run()
    assert f"a.png image/png {len(PNG)}" in result.cases[0]["asserts"][0]["reason"], result


# A child's peak starts from its parent's, so a small process stands between this one and the command.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux gives it")
def test_200_scans_of_1_mb_against_three_providers_stay_under_200_mb(project, serve):
    sizes, noise = [], os.urandom(2**20)

    def respond(request):
        sizes.append(len(request.body))
        stub.requests.clear()
        return whole(form_of(request), Said("Total: 40"))

    stub = serve(respond)
    names = [project.write(f"scans/{n}.png", PNG + b"%d" % n + noise).relative_to(project.path) for n in range(200)]
    providers = [block(stub, form, id=form) for form in FORMS]
    project.suite(providers=providers, prompts=PROMPTS, tests=asking(names, {"type": "contains", "value": "40"}))
    command = [sys.executable, "-S", "-c", MEASURE, *COMMAND, "run"]
    done = subprocess.run(command, cwd=project.path, env=clean_env(), capture_output=True, text=True)
    shutil.rmtree(project.path)
    code, peak = map(int, done.stdout.split()[-2:])
    assert (code, len(sizes)) == (0, 600) and min(sizes) > len(noise) * 4 // 3
    assert peak < 200
