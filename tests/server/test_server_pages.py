"""The server's pages, in a browser, and the server as a viewer of the local run store."""

# ruff: noqa: F811
import re
import shutil

import pytest

from browser import MARKUP, chromium, is_inert, open_page  # noqa: F401
from servers import KINDS, READ_TOKEN, TOKENS, WRITE_TOKEN, Server, case, document, listed, patched, questions
from stubs import Reply

expect = pytest.importorskip("playwright.sync_api").expect

SIGNED_IN = {"extra_http_headers": {"Authorization": f"Bearer {READ_TOKEN}"}}


def support_run(refund, branch, cost):
    output = "a good refund" if refund == "pass" else "a late refund"
    return document("support", [case("hello", cost_usd=cost), case("refund", refund, output=output)], branch)


RUNS = [support_run("pass", "main", 0.25), support_run("pass", "main", 0.5), support_run("fail", "topic/a b", 1)]


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), request.param, TOKENS) as started:
        for run in RUNS:
            started.upload(run, token=WRITE_TOKEN)
        yield started


def test_from_the_suites_to_a_run_and_one_cases_history(open_page, server):
    page = open_page(server.url, **SIGNED_IN)
    expect(page.locator("main")).to_contain_text("shop")
    page.get_by_role("link", name="support").click()
    expect(page.locator("h1")).to_have_text("shop / support")
    assert listed(page) == [run["run_id"] for run in reversed(RUNS)]
    rates, costs = (chart.locator("circle title") for chart in page.locator(".trend").all())
    expect(rates).to_contain_text(["100%", "100%"])  # main's runs alone
    expect(costs).to_contain_text(["$0.25", "$0.5"])

    page.locator("table a[href*='runs/']").first.click()
    page.locator(".cell.fail").click()
    page.get_by_role("link", name="History").click()
    expect(page.locator(".item .badge")).to_have_text(["fail", "pass", "pass"])
    expect(page.locator(".item pre")).to_have_text(["a late refund", "a good refund"])  # only where it changed
    page.locator(".item a").last.click()
    expect(page.locator("#detail")).to_contain_text("a good refund")
    assert RUNS[0]["run_id"] in page.url
    assert all(url.startswith(f"{server.url}/") for url in page.requests)


def test_runs_are_filtered_by_branch_and_any_two_compared(open_page, server):
    page = open_page(f"{server.url}/suite?project=shop&suite=support", **SIGNED_IN)
    page.check(f"[name=base][value='{RUNS[0]['run_id']}']")
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("row", name="base: ")).to_contain_text(RUNS[0]["run_id"])
    expect(page.locator("main ins")).to_have_text("late")
    page.go_back()
    page.select_option("[name=branch]", "topic/a b")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(re.compile("branch=topic"))
    expect(page.get_by_label("Branch")).to_have_value("topic/a b")
    assert listed(page) == [RUNS[2]["run_id"]]


def test_older_runs_are_a_click_away(open_page, server):
    ids = [server.upload(document("long"), token=WRITE_TOKEN) for _ in range(52)][::-1]
    page = open_page(f"{server.url}/suite?project=shop&suite=long", **SIGNED_IN)
    first = listed(page)
    page.get_by_role("button", name="Older runs").click()
    page.wait_for_url(re.compile("cursor"))
    assert first == ids[:50]
    assert listed(page) == ids[:2] + ids[50:], "the two that are chosen come along"


def test_signing_in_leads_to_the_case_that_was_linked(open_page, server):
    page = open_page(f"{server.url}/runs/{RUNS[2]['run_id']}#case={RUNS[2]['cases'][1]['case_key']}")
    assert "refund" not in page.content()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("not valid")
    page.get_by_label("Token").fill(READ_TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("support")
    assert page.evaluate("document.cookie") == "" and READ_TOKEN not in "".join(page.requests)
    page.errors[:] = [error for error in page.errors if "401" not in error]
    assert page.evaluate("location.hash") == f"#case={RUNS[2]['cases'][1]['case_key']}"


def sign_in(page, token=READ_TOKEN):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Suites")


def test_the_sign_in_page_leads_to_the_suites_and_signing_out_leads_back(open_page, server):
    page = open_page(f"{server.url}/login")
    expect(page.locator("main")).to_contain_text("DOMARINN_SERVER_READ_TOKENS")
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
    sign_in(page)
    page.goto(f"{server.url}/runs/{RUNS[0]['run_id']}")
    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url(f"{server.url}/login")
    assert page.context.cookies() == []
    page.go_back()
    expect(page.get_by_label("Token")).to_be_visible()
    assert "refund" not in page.content()
    page.errors[:] = [error for error in page.errors if "401" not in error]


def test_with_no_tokens_the_sign_in_page_leads_straight_to_the_suites(open_page, tmp_path):
    with Server(tmp_path) as server:
        page = open_page(f"{server.url}/login")
        expect(page.locator("h1")).to_have_text("Suites")
        expect(page.get_by_role("button", name="Sign out")).to_have_count(0)


def test_two_servers_on_one_host_each_keep_their_own_sign_in(open_page, server, tmp_path):
    with Server(tmp_path, env={"DOMARINN_SERVER_READ_TOKENS": "the-other-token"}) as other:
        page = open_page(f"{server.url}/login")
        sign_in(page)
        page.goto(f"{other.url}/login")
        sign_in(page, "the-other-token")
        assert [page.goto(each.url).status for each in (server, other)] == [200, 200]
        page.get_by_role("button", name="Sign out").click()
        expect(page).to_have_url(f"{other.url}/login")
        assert page.goto(server.url).status == 200


def test_a_run_full_of_markup_stays_text(open_page, server):
    def run(status):
        result = {"kind": MARKUP, "status": status, "score": 0, "weight": 1, "reason": MARKUP, "metric": MARKUP}
        fields = dict.fromkeys(("description", "reasoning", "model", "stop_reason", "error_details"), MARKUP)
        fields |= {"output": f"{status} {MARKUP}", "tags": [MARKUP], "vars": {MARKUP: MARKUP}}
        cases = [case(MARKUP, status, MARKUP, asserts=[{**result, "criteria": {"value": MARKUP}}], **fields)]
        header = dict.fromkeys(("project", "note", "description"), MARKUP)
        header |= {"git": {"branch": MARKUP, "commit": MARKUP}, "verdict": {"exit_code": 1, "reason": MARKUP}}
        return document(MARKUP, cases, **header)

    for status in ("pass", "fail"):
        server.upload(run(status), token=WRITE_TOKEN)
    server.request("PUT", "/api/v1/baseline", {"branch": MARKUP}, WRITE_TOKEN, project=MARKUP, suite=MARKUP)
    page = open_page(server.url, bypass_csp=True, **SIGNED_IN)  # the escaping must hold without the policy behind it
    steps = [
        (page.get_by_role("link", name=MARKUP).first, "table"),
        (page.get_by_role("button", name="Compare"), ".item:has(ins)"),
        (page.locator(".cell"), "#detail"),
        (page.get_by_role("link", name="History"), ".item:has(> pre) >> nth=0"),
    ]
    assert is_inert(page)
    for link, place in steps:
        link.click()
        expect(page.locator(place)).to_contain_text(MARKUP)
        assert is_inert(page)
    missing = server.get("/compare", token=READ_TOKEN, base=MARKUP, head=MARKUP)
    assert missing.status == 404 and "<img" not in missing.text


def test_a_page_of_another_site_can_neither_read_nor_write(open_page, serve, tmp_path):
    other = serve(lambda _: Reply("<p>another site", headers={"content-type": "text/html"}))
    with Server(tmp_path) as server:
        kept = server.upload(document("private"))
        page = open_page(other.url.replace("127.0.0.1", "localhost"))
        script = """async ([url, run]) => {
            await fetch(url, { method: "POST", mode: "no-cors", body: JSON.stringify(run) }).catch(() => {});
            return fetch(url).then((answer) => answer.text(), () => "refused");
        }"""
        assert page.evaluate(script, [f"{server.url}/api/v1/runs", document("planted")]) == "refused"
        assert server.run_ids() == [kept]
        assert '"POST /api/v1/runs HTTP/1.1" 403' in server.log
    page.close()
    page.errors.clear()


def test_a_wrong_address_gets_a_page_that_says_so(server):
    for path in ("/nothing", "/runs/unknown", "/case?suite=support&key=unknown", "/suite?suite=unknown"):
        answer = server.get(path, token=READ_TOKEN)
        assert (answer.status, answer.headers.get_content_type()) == (404, "text/html"), path


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_data_folder_it_shows_the_local_runs(project, kind):
    project.suite(suite="mine", tests=questions("good"))
    with Server(project.path, kind, {"TMPDIR": project.path}, local=True) as server:
        assert "There are no runs" in server.get("/").text
        first, second = project.run().json, project.run().json
        project.write(".domarinn/runs/damaged/run.json", "{")
        project.write(".domarinn/runs/damaged/cases.jsonl", "")
        assert server.run_ids() == [second["run_id"], first["run_id"]]
        assert server.api(f"runs/{first['run_id']}") == first
        assert server.get("/compare", base=first["run_id"], head=second["run_id"]).status == 200
        refused = project.cli("share", first["run_id"], "--server-url", server.url)
        assert refused.code == 3 and "--data-dir" in refused.stderr
        shutil.rmtree(project.path / ".domarinn" / "runs" / first["run_id"])
        assert server.run_ids() == [second["run_id"]]


def test_an_empty_page_names_the_folder_that_it_reads(open_page, tmp_path):
    with Server(tmp_path / "local", local=True) as server:
        expect(open_page(server.url).locator("main")).to_contain_text(str(tmp_path / "local" / ".domarinn" / "runs"))
    with Server(tmp_path / "shared") as server:
        page = open_page(server.url)
        expect(page.locator("main")).to_contain_text("domarinn run --share")
        expect(page.locator("main")).to_contain_text(str(server.data))


NOTE_EACH_READ = """
import sys
def note(event, arguments):
    # Python 3.9 tells of one opening twice, the second time with no mode.
    if event == "open" and arguments[1] and str(arguments[0]).endswith(("run.json", "cases.jsonl")):
        print("read", arguments[0], file=sys.stderr, flush=True)
sys.addaudithook(note)
"""


def test_the_first_page_reads_each_local_header_once_and_no_case(project):
    """This is what keeps it quick with thousands of runs."""
    project.suite(suite="many", tests=questions("good"))
    run_id, store = project.run().json["run_id"], project.path / ".domarinn" / "runs"
    for n in range(60):
        header = shutil.copytree(store / run_id, store / f"{run_id}{n}") / "run.json"
        header.write_text(header.read_text().replace(run_id, f"{run_id}{n}"))
    scratch = project.path / "scratch"
    scratch.mkdir()
    with Server(project.path, env={"TMPDIR": scratch}, local=True, command=patched(NOTE_EACH_READ)) as server:
        assert "61 runs" in server.get("/").text
        shutil.rmtree(store / run_id)
        assert "60 runs" in server.get("/").text
        assert re.findall(r"read .*/(\w+\.jsonl?)", server.log) == ["run.json"] * 61
        assert list(scratch.iterdir()) == []
