"""`calibrate`: a run's verdicts against people's."""

import csv
import io
import random

import pytest
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

import domarinn
from scripted import GOOD, asks, says, script

# The run's verdict and the label, for the first 40 of 100 tests. The run passes 30 of the other 60.
LABELLED = [(True, True)] * 20 + [(True, False)] * 6 + [(False, True)] * 2 + [(False, False)] * 12
VERDICTS = [passed for passed, _ in LABELLED] + [True, False] * 30


def run(project, verdicts=VERDICTS, suffix="", **keys):
    tests = [asks(f"t{n}", f"{'good' if passed else 'bad'} {n}{suffix}") for n, passed in enumerate(verdicts)]
    project.suite(tests=tests, **keys)
    return project.run().json["run_id"]


def calibrate(project, table, *words):
    project.write("labels.csv", table)
    return project.cli("calibrate", "--labels", "labels.csv", *words)


def table_of(labels):
    return "test_id,pass\n" + "".join(f"t{n},{'yes' if label else 'no'}\n" for n, label in enumerate(labels))


TABLE = table_of(label for _, label in LABELLED)


def wilson(count, total):
    return pytest.approx(list(binomtest(count, total).proportion_ci(method="wilson")))


def test_the_figures(project):
    run(project)
    figures = calibrate(project, TABLE, "--json").json
    assert (figures["labels"], figures["agreement"]) == (40, 0.8)
    assert figures["kappa"] == pytest.approx(cohen_kappa_score(*zip(*LABELLED)))
    assert (figures["false_pass_rate"], figures["false_pass_interval"]) == (6 / 18, wilson(6, 18))
    assert (figures["false_fail_rate"], figures["false_fail_interval"]) == (2 / 22, wilson(2, 22))
    assert (figures["pass_rate"], figures["corrected_pass_rate"]) == (0.56, pytest.approx(0.46))
    assert list(domarinn.corrected_rate(0.56, [b - a for a, b in LABELLED], 100)[1]) == figures["corrected_interval"]
    assert [each["test_id"] for each in figures["disagreements"]] == [f"t{n}" for n in range(20, 28)]
    text = calibrate(project, TABLE).stdout
    assert (text.count("FALSE PASS"), text.count("FALSE FAIL"), "46.0%" in text) == (6, 2, True)


def test_min_kappa(project):
    run(project)
    assert [calibrate(project, TABLE, "--min-kappa", least).code for least in (0.5, 0.6, 60, "nan")] == [0, 1, 2, 2]
    assert calibrate(project, table_of([True] * 5), "--min-kappa", 0.5).code == 2  # all alike: there is no kappa


def test_a_run_that_passes_everything_has_a_kappa_of_0(project):
    run(project, [True] * 20)
    result = calibrate(project, table_of([True] * 19 + [False]), "--json", "--min-kappa", 0.1)
    assert (result.code, result.json["agreement"], result.json["kappa"]) == (1, 0.95, 0)


def test_a_table_that_cannot_be_trusted_is_refused(project):
    run(project, [True, False])
    for table, words in {
        "test_id,pass\nt9,yes\n": "t9",
        "test_id,pass\nt0,maybe\n": "maybe",
        "test_id,pass\nt0,yes\nt0,no\n": "twice",
        "test_id,verdict\nt0,yes\n": "pass",
        "test_id,pass\nt0,\n": "no verdicts",
        "test_id,pass,provider_id\nt0,yes,other\n": "no such case",
        "test_id,pass,output\nt0,yes,another answer\n": "changed",
    }.items():
        result = calibrate(project, table)
        assert (result.code, words in result.stderr) == (2, True), result


def test_a_column_must_be_named_where_there_are_several(project):
    run(project, [True], providers=[{"id": "a", "type": "echo"}, {"id": "b", "type": "echo", "output": "bad"}])
    assert "provider_id" in calibrate(project, "test_id,pass\nt0,yes\n").stderr
    figures = calibrate(project, "test_id,provider_id,pass\nt0,a,yes\nt0,b,yes\n", "--json").json
    assert [each["provider_id"] for each in figures["disagreements"]] == ["b"]


def test_a_sample_is_filled_in_and_refused_once_the_answers_change(project):
    first = run(project)
    assert project.cli("calibrate", "--sample", 30, "--out", "sample.csv").code == 0
    rows = list(csv.DictReader(io.StringIO((project.path / "sample.csv").read_text())))
    numbers = {int(row["test_id"][1:]) for row in rows}
    assert (len(numbers), max(numbers) > 50, {row["pass"] for row in rows}) == (30, True, {""})
    filled = io.StringIO()
    writer = csv.DictWriter(filled, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({**row, "pass": "good" in row["output"]} for row in rows)
    assert calibrate(project, filled.getvalue(), "--json").json["agreement"] == 1
    assert project.cli("calibrate", "--sample", 5, "--out", "labels.csv").code == 2  # it holds labels
    run(project, suffix="!")
    refused = calibrate(project, filled.getvalue())
    assert (refused.code, "has changed since" in refused.stderr) == (2, True)
    assert calibrate(project, filled.getvalue(), first).code == 0


def labelled_yes(table):
    """A table that domarinn wrote, with yes in the `pass` column of every row."""
    rows, filled = [{**row, "pass": "yes"} for row in csv.DictReader(io.StringIO(table))], io.StringIO()
    writer = csv.DictWriter(filled, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return filled.getvalue()


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_label_does_not_pass_to_another_row_with_the_same_answer(project, has_ids):
    def record(*questions):
        tests = [{"vars": {"q": q}, "assert": [GOOD], **({"id": q} if has_ids else {})} for q in questions]
        project.suite(providers=[{"id": "app", "type": "echo", "output": "good"}], tests=tests)
        project.run()

    record("ice", "fire")
    table = labelled_yes(project.cli("calibrate", "--sample", 2).stdout)
    record("ice", "fire", "snow")
    assert calibrate(project, table, "--json").json["labels"] == 2
    record("fire", "ice")
    moved = calibrate(project, table)
    assert (moved.code, "has changed since" in moved.stderr) == ((0, False) if has_ids else (2, True))


def test_our_own_csv_report_can_be_labelled_though_it_marks_formulas(project):
    answers = ["- good\n- cheap", "=good", "+good", "@good", "'good"]
    project.suite(tests=[asks(f"t{n}", answer) for n, answer in enumerate(answers)])
    table = labelled_yes(project.cli("run", "--format", "csv").stdout)
    assert "'=good" in table
    figures = calibrate(project, table, "--json").json
    assert (figures["labels"], figures["agreement"]) == (5, 1)
    assert calibrate(project, table.replace("'=good", "'=bad")).code == 2


def test_plain_assertions_count_toward_the_agreement(project):
    """The judge passes everything, so only a run without the plain check shows what it is worth."""
    answers, kappas = ["good"] * 10 + ["bad"] * 7 + ["good but rude"] * 3, []
    for checks in ([GOOD, says(True)], [says(True)]):
        script(project, [asks(f"t{n}", answer, checks) for n, answer in enumerate(answers)])
        project.run()
        kappas.append(calibrate(project, table_of(answer == "good" for answer in answers), "--json").json["kappa"])
    assert kappas == pytest.approx([0.7, 0])


def coverage(truth, false_pass, false_fail, cases, labels, trials):
    """How often the interval holds the true rate, and how often the judge's own interval does."""
    draw, corrected, uncorrected = random.Random(f"{truth} {labels}"), 0, 0
    for _ in range(trials):
        right = [draw.random() < truth for _ in range(cases)]
        judged = [draw.random() < (1 - false_fail if each else false_pass) for each in right]
        corrections = [float(right[n] - judged[n]) for n in range(labels)]
        low, high = domarinn.corrected_rate(sum(judged) / cases, corrections, cases)[1]
        corrected += low <= truth <= high
        low, high = domarinn.wilson(sum(judged) / cases, cases)
        uncorrected += low <= truth <= high
    return corrected / trials, uncorrected / trials


JUDGES = [(0.7, 0.3, 0.05, 500, 100), (0.6, 0.4, 0.02, 500, 50), (0.9, 0.2, 0.1, 300, 30), (0.5, 0.2, 0.1, 200, 200)]


@pytest.mark.parametrize("judge", JUDGES, ids=str)
def test_the_corrected_interval_covers_the_truth_about_95_times_in_100(judge):
    corrected, uncorrected = coverage(*judge, trials=2000)
    assert 0.93 <= corrected <= 0.98
    assert uncorrected < 0.8
