"""`label` assertions, their figures against scikit-learn, and gates on those figures."""

import random

import pytest
from scipy.stats import binomtest
from sklearn import metrics

CLASSES = ["billing", "fraud", "repair", "sales"]


def classify(project, pairs, *words, label=(), **keys):
    """Run a test for each true class and answer."""
    tests = [{"id": str(n), "vars": {"truth": truth, "q": answer}} for n, (truth, answer) in enumerate(pairs)]
    check = {"type": "label", "value": "{{ truth }}", "metric": "intent", **dict(label)}
    project.suite(tests=tests, defaults={"assert": [check]}, **keys)
    return project.run(*words)


def figures_of(result):
    return result.json["stats"]["columns"][0]["metrics"]["intent"]


@pytest.mark.parametrize("seed", range(4))
def test_the_figures_are_scikit_learns(project, seed):
    """`sales` is only ever an answer, and `repair` never is."""
    draw = random.Random(seed)
    truths = draw.choices(CLASSES[:3], [6, 1, 2], k=120)
    guesses = ["billing", "fraud", "sales", "no idea"]
    answers = [truth if truth != "repair" and draw.random() < 0.7 else draw.choice(guesses) for truth in truths]
    classes = CLASSES if seed % 2 else CLASSES[:3]
    figures = figures_of(classify(project, zip(truths, answers), label={"labels": CLASSES} if seed % 2 else {}))
    assert list(figures["classes"]) == classes
    expected = metrics.precision_recall_fscore_support(truths, answers, labels=classes, zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "support"), expected):
        assert [figures["classes"][each][name] for each in classes] == pytest.approx(list(values)), name
    assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(truths, answers))
    macro = metrics.f1_score(truths, answers, labels=classes, average="macro", zero_division=0)
    assert figures["macro_f1"] == pytest.approx(macro)
    given = [*classes, "other"]
    matrix = metrics.confusion_matrix(truths, [each if each in classes else "other" for each in answers], labels=given)
    assert [[figures["confusion"][truth].get(name, 0) for name in given] for truth in CLASSES[:3]] == matrix[
        :3
    ].tolist()


def test_an_answer_is_read_without_case_quotes_markdown_or_a_full_stop(project):
    right = [
        "FRAUD",
        '"fraud"',
        "'Fraud.'",
        "“fraud”",
        "**Fraud**.",
        "`fraud`",
        "```\nfraud\n```",
        "# Fraud",
        " fraud\n",
    ]
    wrong = ["not fraud", "fraud or billing", "fraudulent", "fraud?", "~~fraud~~", " "]
    result = classify(project, [("fraud", answer) for answer in right + wrong])
    assert list(result.statuses.values()) == ["pass"] * len(right) + ["fail"] * len(wrong)
    assert figures_of(result)["confusion"] == {"fraud": {"fraud": len(right), "other": len(wrong)}}


def test_classes_that_differ_in_a_sign_stay_apart(project):
    result = classify(project, [("1", "-1"), ("-1", "1"), ("C", "C#"), ("C", "C++"), ("5", ".5"), ("A", "A-")])
    assert list(result.statuses.values()) == ["fail"] * 6


def test_a_mark_that_may_be_part_of_a_class_is_kept(project):
    twins = [("A*", "A"), ("> 5 years", "5 years"), ("- 1", "1"), ("4*", "4**"), ("6'", "6"), ("_id", "id")]
    pairs = twins + [pair[::-1] for pair in twins]
    assert list(classify(project, pairs).statuses.values()) == ["fail"] * len(pairs)


def test_such_a_class_is_still_found_in_markdown(project):
    pairs = [("A*", answer) for answer in ("a*", "A*.", "**A***", '"A*"', "- A*")]
    pairs += [("> 5 years", answer) for answer in ("> 5 Years.", "**> 5 years**", "`> 5 years`")]
    pairs += [("fraud", answer) for answer in ("- Fraud", "> fraud", "- **Fraud**", '**"Fraud."**', "_fraud_")]
    result = classify(project, pairs, label={"labels": ["A*", "A", "> 5 years", "5 years", "fraud"]})
    assert list(result.statuses.values()) == ["pass"] * len(pairs)
    hits = {"A*": {"A*": 5}, "> 5 years": {"> 5 years": 3}, "fraud": {"fraud": 5}}
    assert {truth: row for truth, row in figures_of(result)["confusion"].items() if row} == hits


@pytest.mark.parametrize("twin", ["Fraud", "fraud.", "*fraud*"])
def test_two_labels_that_read_as_one_are_refused(project, twin):
    check = {"type": "label", "value": "sales", "labels": [*CLASSES, twin]}
    project.suite(tests=[{"vars": {"q": "sales"}, "assert": [check]}])
    result = project.cli("validate")
    assert (result.code, f'"fraud" and "{twin}" are read as one class' in result.stderr) == (2, True)


def test_an_answer_that_is_no_class_is_no_hit_for_a_class_named_other(project):
    figures = figures_of(classify(project, [("other", "hmm"), ("other", "Other"), ("fraud", "hmm")]))
    assert (figures["classes"]["other"]["recall"], figures["classes"]["other"]["precision"]) == (0.5, 1)


def test_a_true_class_that_is_not_listed_is_a_mistake(project):
    project.suite(tests=[{"vars": {"q": "x"}, "assert": [{"type": "label", "value": "fruad", "labels": CLASSES}]}])
    result = project.cli("run")
    assert (result.code, "fruad" in result.stdout + result.stderr) == (2, True)


# Of 10 frauds 9 are found, and 3 bills are taken for fraud.
TRIAGE = [("fraud", "fraud")] * 9 + [("fraud", "billing")] + [("billing", "fraud")] * 3 + [("billing", "billing")] * 7


def of_fraud(figure, least, **keys):
    return {"figure": figure, "metric": "intent", "class": "fraud", "min": least, **keys}


def test_gates_measure_the_same_figures(project):
    gates = [of_fraud(name, 0.1) for name in ("precision", "recall", "f1")]
    gates += [{"figure": "macro_f1", "metric": "intent", "min": 0.1}, of_fraud("recall", 0.1, bound="lower")]
    truths, answers = zip(*TRIAGE)
    expected = [0.75, 0.9, metrics.f1_score(truths, answers, pos_label="fraud")]
    expected += [
        metrics.f1_score(truths, answers, average="macro"),
        binomtest(9, 10).proportion_ci(method="wilson").low,
    ]
    assert [gate["value"] for gate in classify(project, TRIAGE, gates=gates).json["gates"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    "gates, code",
    [
        ([of_fraud("recall", 0.9)], 1),  # the bills that were taken for fraud do not lower it
        ([of_fraud("precision", 0.7)], 1),
        ([of_fraud("recall", 0.9), of_fraud("precision", 0.7)], 0),
        ([of_fraud("recall", 0.9, bound="lower"), of_fraud("precision", 0.7)], 1),
        ([of_fraud("f1", 0.8)], 0),
        ([{"figure": "macro_f1", "metric": "intent", "min": 0.7}], 0),
        ([{**of_fraud("recall", 0.1), "class": "fruad"}], 2),
    ],
    ids=str,
)
def test_a_class_gate_forgives_only_the_mistakes_that_lower_it(project, gates, code):
    assert classify(project, TRIAGE, gates=gates).code == code


def test_reports_show_the_classes_and_their_confusion(project):
    classify(project, [*TRIAGE, ("fraud", "hmm")])
    rows = [line.split() for line in project.cli("view").stdout.splitlines()]
    assert ["fraud", "11", "75.0%", "81.8%", "78.3%"] in rows
    assert ["fraud", "1", "9", "1"] in rows
    for form in ("md", "html"):
        text = project.cli("view", "--format", form).stdout
        assert all(word in text for word in ("macro F1", "precision", "78.3%", "Confusion")), form


def test_tags_under_data_are_templates_over_the_row(project):
    project.write("rows.csv", "q,label\nfraud,fraud\nfraud,billing\n")
    source = {
        "data": "file://rows.csv",
        "tags": ["{{ label }}", "all"],
        "assert": [{"type": "label", "value": "{{ label }}"}],
    }
    project.suite(tests=[source])
    assert [sorted(case["tags"]) for case in project.run().cases] == [["all", "fraud"], ["all", "billing"]]
    assert [case["status"] for case in project.run("--tag", "billing").cases] == ["fail"]
