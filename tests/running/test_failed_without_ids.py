"""`run --failed` knows a test with no id by its position, so it refuses one that has moved."""

import pytest

from scripted import APP, GOOD, calls, script

SOURCES = {"tests": "file://rows.csv", "data": {"data": "file://rows.csv"}}


def write(project, rows, source="tests", answers=None):
    project.write("rows.csv", "".join(f"{row}\n" for row in rows))
    script(project, [SOURCES[source]], answers, defaults={"assert": [GOOD]})


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "rows",
    [["good new", "good", "bad"], ["bad", "good"], ["good", "good now"], ["good"]],
    ids=["pushed down", "swapped", "edited", "removed"],
)
def test_a_red_row_that_is_no_longer_in_its_place_is_refused(project, source, rows):
    write(project, ["q", "good", "bad"], source)
    assert project.run().code == 1
    write(project, ["q", *rows], source)
    calls(project)
    result = project.cli("run", "--failed")
    assert (result.code, "has no id, and it has moved or changed" in result.stderr, calls(project)) == (2, True, [])


@pytest.mark.parametrize("source", SOURCES)
def test_other_rows_may_change_while_the_app_is_mended(project, source):
    write(project, ["q", "good", "bad"], source)
    project.run()
    write(project, ["q", "good again", "bad", "new"], source, {"bad": "good"})
    result = project.run("--failed")
    assert (result.code, [case["vars"] for case in result.cases]) == (0, [{"q": "bad"}])


def test_a_row_with_an_id_may_move_and_change(project):
    write(project, ["id,q", "a,good", "b,bad"])
    project.run()
    write(project, ["id,q", "b,good now", "a,good"])
    assert project.run("--failed").statuses == {"b": "pass"}


@pytest.mark.parametrize(
    "keys",
    [
        "vars: {q: bad, price: 19.90, zip: 02134, day: 2027-01-04, none: null, on: yes, big: 1e3}",
        "vars: {q: bad, order: {items: [1, 2.50, {name: José}]}}",
        "vars: {q: bad, text: !file note.txt, braces: !raw '{{ q }}'}",
        "vars: {q: bad, line: '{{ env.REGION }} again', at: '{{ now() }}'}",
        "vars: {q: bad, region: '${env:REGION}'}",
        "vars: {q: bad}, matrix: {size: [1, 2]}",
        "vars: {q: bad, password: hunter2-hunter2, api_key: sk-abcdefghijklmnop1234}",
    ],
    ids=["scalars", "nested", "tags", "templates", "environment", "matrix", "named like credentials"],
)
def test_an_unchanged_test_is_known_whatever_its_vars_are(project, keys):
    script(project, [])
    project.write("note.txt", "a note\r\n")
    project.write("domarinn.yaml", f"version: 1\nproviders: [{APP}]\ntests: [{{{keys}, assert: [{GOOD}]}}]\n")
    project.env["REGION"] = "north"
    first, again = project.run(), project.run("--failed")
    assert (first.code, again.code) == (1, 1), again
    assert again.statuses == first.statuses
