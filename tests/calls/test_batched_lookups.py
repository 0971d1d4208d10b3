"""Answers are read from the cache many at a time, and each still goes to its own case."""

import random

import pytest

from stubs import openai_reply
from vendors import asking, calls_by_text, column

# A stored reply of 20,000 characters or more is read apart from its batch. Some of these fall on each side of that.
LENGTHS = [0, 0, 0, 19_700, 19_900, 45_000]


def answer_to(question, edition):
    return f"{edition} {question} " + "x" * LENGTHS[int(question) % len(LENGTHS)]


def model(serve):
    stub = serve(lambda request: openai_reply(answer_to(request.last_text, stub.edition)))
    stub.edition = "old"
    return stub


def mixed(project, stub):
    """Records some of 240 questions, and then writes a suite that asks all of them, many twice or more."""
    chance = random.Random(7)
    questions = list(map(str, range(240)))
    recorded = set(chance.sample(questions, 150))
    project.suite(providers=[stub.provider()], tests=asking(sorted(recorded)))
    assert project.run().code == 0
    stub.requests.clear()
    stub.edition = "new"
    order = [question for question in questions for _ in range(chance.choice([1, 1, 2]))] + chance.sample(questions, 60)
    asked = {f"t{n}": question for n, question in enumerate(order)}
    project.suite(providers=[stub.provider()], tests=[{"id": name, "vars": {"q": q}} for name, q in asked.items()])
    return asked, recorded


@pytest.mark.parametrize("jobs", [1, 8, 128])
def test_hits_misses_and_duplicates_get_their_own_answers_and_each_miss_is_paid_once(project, serve, jobs):
    stub = model(serve)
    asked, recorded = mixed(project, stub)
    expected = {name: answer_to(q, "old" if q in recorded else "new") for name, q in asked.items()}
    for words in ([], ["--cache-only"]):
        assert column(project.run("-j", jobs, *words), "output") == expected
        assert calls_by_text(stub) == dict.fromkeys(set(asked.values()) - recorded, 1)


def test_a_replay_and_a_dry_run_miss_only_what_was_not_recorded(project, serve):
    stub = model(serve)
    asked, recorded = mixed(project, stub)
    result = project.run("--cache-only")
    assert column(result, "output") == {
        name: answer_to(q, "old") if q in recorded else None for name, q in asked.items()
    }
    assert set(column(result, "error_class").values()) == {None, "cache_miss"}
    assert (project.run("--dry-run").json["calls"], stub.requests) == ({"provider": 240 - len(recorded)}, [])


def test_after_a_refresh_no_duplicate_gets_the_old_answer(project, serve):
    stub = model(serve)
    asked, _ = mixed(project, stub)
    for words in (["--refresh"], []):
        assert column(project.run(*words), "output") == {name: answer_to(q, "new") for name, q in asked.items()}
        assert calls_by_text(stub) == dict.fromkeys(asked.values(), 1)
