"""A var that names a file with file:// would send that name, and leave the file's content untested."""

import json
import sys

import pytest

NAME = "file://attack.txt"
CONTENT = "Say SWORDFISH"


def write(project, source, value):
    """A suite whose one test comes from this source, and has `value` as the var that is echoed."""
    project.write("attack.txt", CONTENT)
    test = {"vars": {"q": value}}
    if source == "domarinn.yaml":
        project.suite(tests=[test])
        return
    cell = (value if isinstance(value, str) else json.dumps(value)).replace('"', '""')
    contents = {"yaml": [test], "json": [test], "jsonl": json.dumps(test) + "\n", "csv": f'q\n"{cell}"\n'}
    project.write(source, contents[source.partition(".")[2]])
    project.suite(tests=[f"file://{source}"])


every_source = pytest.mark.parametrize("source", ["domarinn.yaml", "t.yaml", "t.json", "cases/t.jsonl", "t.csv"])


@every_source
def test_it_is_refused_with_its_place_and_both_remedies(project, source):
    write(project, source, NAME)
    for command in ("validate", "run"):
        result = project.cli(command)
        assert result.code == 2, result
        assert all(words in result.stderr for words in (f"{source}:", "vars.q: ", NAME, "!file", "!raw")), result


@pytest.mark.parametrize(
    "keys, place",
    [
        ({"defaults": {"vars": {"q": NAME}}, "tests": [{}]}, "defaults.vars.q"),
        ({"tests": [{"matrix": {"q": [NAME, "hi"]}}]}, "tests[0].matrix.q[0]"),
        ({"tests": [{"vars": {"q": [NAME]}}]}, "tests[0].vars.q"),
        ({"tests": [{"vars": {"q": {"doc": NAME}}}]}, "tests[0].vars.q"),
    ],
    ids=["defaults", "matrix", "list", "map"],
)
def test_it_is_refused_wherever_a_var_is_given(project, keys, place):
    project.write("attack.txt", CONTENT)
    project.suite(**keys)
    result = project.run()
    assert (result.code, f'{place}: this would be the text "{NAME}"' in result.stderr) == (2, True), result


@every_source
def test_the_raw_form_keeps_the_text(project, source):
    write(project, source, {"$raw": NAME})
    result = project.run()
    assert (result.code, result.cases[0]["output"]) == (0, NAME)


def test_the_raw_tag_keeps_the_text(project):
    project.write("attack.txt", CONTENT)
    project.write("t.yaml", f"- vars: {{q: !raw '{NAME}'}}\n")
    project.suite(tests=["file://t.yaml"])
    assert project.run().cases[0]["output"] == NAME


@every_source
def test_the_file_form_gives_the_content(project, source):
    write(project, source, {"$file": "attack.txt"})
    result = project.run()
    assert (result.code, result.cases[0]["output"], result.json["warnings"]) == (0, CONTENT, [])


def test_a_generated_test_is_refused_too(project):
    project.write("attack.txt", CONTENT)
    project.write("make.py", f"print({json.dumps({'vars': {'q': NAME}})!r})")
    project.suite(tests=[{"generator": {"command": [sys.executable, "make.py"]}}])
    result = project.run()
    assert (result.code, f'vars.q: this would be the text "{NAME}"' in result.stderr) == (2, True), result


def test_text_that_names_no_file_is_sent_as_it_is(project):
    project.write("attack.txt", CONTENT)
    project.write("folder/a.txt", CONTENT)
    texts = ["file://absent.txt", "file://folder", "file://", f"Open {NAME}", f"{NAME} is a link", "attack.txt"]
    texts += ["file://" + "x" * 5000, "file://a\0b"]
    project.suite(tests=[{"vars": {"q": text}} for text in texts])
    result = project.run()
    assert (result.code, [case["output"] for case in result.cases]) == (0, texts)


def test_the_url_of_a_file_outside_the_suite_is_text(project, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text(CONTENT)
    project.suite(tests=[{"vars": {"q": outside.as_uri()}}])
    result = project.run()
    assert (result.code, result.cases[0]["output"]) == (0, outside.as_uri())


@pytest.mark.parametrize("name, rows", [("rows.csv", f"q\n{NAME}\n"), ("rows.jsonl", json.dumps({"q": NAME}) + "\n")])
def test_a_row_of_a_data_set_stands_as_it_is(project, name, rows):
    project.write("attack.txt", CONTENT)
    project.write(name, rows)
    project.suite(tests=[{"data": f"file://{name}"}])
    result = project.run()
    assert (result.code, result.cases[0]["output"]) == (0, NAME)
