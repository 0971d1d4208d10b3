"""`persistent: true`: children that answer a request a line."""

import sys

import pytest

from programs import all_ended, noted, posix_only, program
from vendors import NO_RETRIES, asking, column


def run(project, body, names, *flags, **keys):
    project.suite(providers=[program(project, body, True, **keys)], runner=NO_RETRIES, tests=asking(names))
    return project.run(*flags, timeout=50)


def test_one_child_answers_every_case(project):
    names = ["plain", "two\nlines\u2028and more", "x" * 200_000]
    body = "reply(output=[q, os.getpid(), os.environ['DOMARINN_PERSISTENT'], os.environ['DOMARINN_PROTOCOL']])"
    project.suite(providers=[program(project, body, True)], tests=[{"vars": {"q": name}} for name in names])
    outputs = [case["output"] for case in project.run().cases]
    assert outputs == [[name, outputs[0][1], "1", "1"] for name in names]


def test_there_is_a_child_for_each_call_in_flight(project):
    body = """
        note("met", q)
        while len(open("met").readlines()) < 3:
            time.sleep(0.01)
        reply(output=q, model=str(os.getpid()))
    """
    result = run(project, body, range(60), "-j", 3)
    assert column(result, "output") == {str(n): str(n) for n in range(60)}
    assert len(set(column(result, "model").values())) == 3


def test_a_child_that_breaks_costs_only_its_own_case(project):
    body = """
        if q == "dies":
            sys.exit("out of luck")
        if q == "leaves":
            sys.exit(0)
        if q == "logs":
            print("a log line", flush=True)
        if q == "half":
            print(end='{"output": "ha', flush=True), os._exit(0)
        if q == "reports":
            reply(error={"message": "no such order"})
        else:
            reply(output=q)
    """
    broken = ["dies", "leaves", "logs", "half", "reports"]
    result = run(project, body, [name for fault in broken for name in (fault, f"after-{fault}")])
    assert [case["error_class"] for case in result.cases] == ["exec_failed", None] * len(broken)
    assert [case["output"] for case in result.cases[1::2]] == [f"after-{fault}" for fault in broken]
    assert "out of luck" in result.by_id["dies"]["error"]


@posix_only
def test_a_child_that_times_out_is_replaced_and_its_late_answer_goes_nowhere(project):
    body = """
        note("pids", os.getpid())
        if q == "slow":
            leave_grandchild(), time.sleep(1.2)
        reply(output=q)
    """
    result = run(project, body, ["slow", "next"], timeout_ms=1000)
    assert column(result, "output") == {"slow": None, "next": "next"}
    assert all_ended(project)


def test_a_child_that_leaves_after_an_answer_does_not_cost_the_next_case(project):
    result = run(project, "reply(output=q); time.sleep(0.05); break", range(4))
    assert column(result, "output") == {str(n): str(n) for n in range(4)}


@posix_only
def test_children_may_clean_up_at_the_end_but_none_outlives_the_run(project):
    provider = program(project, "reply(output=q)", True)
    with (project.path / "app.py").open("a") as script:
        script.write("note('pids', os.getpid()); note('log', 'cleaned up'); time.sleep(60)\n")
    project.suite(providers=[provider], tests=asking("ab"))
    assert (project.run(timeout=30).code, noted(project, "log")) == (0, ["cleaned up"])
    assert all_ended(project)


def test_one_checker_grades_every_case(project):
    command = program(project, "reply(**{'pass': q == 'a'}, reason=str(os.getpid()))", True)["command"]
    project.suite(tests=asking("abc", {"type": "exec", "command": command, "persistent": True}))
    result = project.run()
    assert result.statuses == {"a": "pass", "b": "fail", "c": "fail"}
    assert len({case["asserts"][0]["reason"] for case in result.cases}) == 1


def test_a_line_too_many_is_never_taken_for_the_next_answer(project):
    source = """
        import sys, time
        for line in sys.stdin:
            print('{"output": "draft"}', flush=True)
            time.sleep(0.02)
            print('{"output": "final"}', flush=True)
    """
    project.write("twice.py", source)
    provider = {"id": "app", "type": "exec", "command": ["python3", "twice.py"], "persistent": True}
    project.suite(providers=[provider], runner={"rate_limit": {"rps": 2}}, tests=asking("ab"))
    assert project.cli("run").code == 3


def test_two_lines_at_once_are_no_answer_and_cost_only_their_own_case(project):
    body = """
        line = json.dumps({"output": q}) + "\\n"
        os.write(1, line.encode() * (2 if q == "twice" else 1))
    """
    result = run(project, body, ["before", "twice", "after"], "-j", 1)
    assert column(result, "output") == {"before": "before", "twice": None, "after": "after"}
    assert result.by_id["twice"]["error_class"] == "exec_failed"


def test_a_blank_line_after_an_answer_is_no_line_too_many(project):
    result = run(project, "reply(output=q, model=str(os.getpid())); print(flush=True)", range(20), "-j", 1)
    assert column(result, "output") == {str(n): str(n) for n in range(20)}
    assert len(set(column(result, "model").values())) == 1


def test_a_blank_line_before_a_long_answer_is_skipped(project):
    body = "sys.stdout.write('\\n' + json.dumps({'output': 'x' * int(q)}) + '\\n'); sys.stdout.flush()"
    assert column(run(project, body, [10, 200_000], "-j", 1), "output") == {"10": "x" * 10, "200000": "x" * 200_000}


def test_a_child_that_leaves_with_a_request_unread_is_replaced(project):
    body = """
        reply(output=q, model=str(os.getpid()))
        os.read(0, 1), os._exit(0)
    """
    result = run(project, body, range(3), "-j", 1)
    assert column(result, "output") == {str(n): str(n) for n in range(3)}
    assert len(set(column(result, "model").values())) == 3


@pytest.mark.parametrize(("flood", "cause"), [("x", "limit of 64 MB"), ("x\n", "not a valid reply")])
def test_a_flood_costs_only_its_own_case(project, flood, cause):
    body = f"""
        while q == "flood":
            sys.stdout.write({flood!r} * 65536)
        reply(output=q)
    """
    result = run(project, body, ["before", "flood", "after"], "-j", 1)
    assert column(result, "output") == {"before": "before", "flood": None, "after": "after"}
    assert cause in result.by_id["flood"]["error"]


def test_a_flood_of_blank_lines_ends_at_the_timeout(project):
    body = """
        while q == "flood":
            sys.stdout.write("\\n" * 65536)
        reply(output=q)
    """
    result = run(project, body, ["flood", "after"], "-j", 1, timeout_ms=3000)
    assert column(result, "error_class") == {"flood": "provider_timeout", "after": None}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux gives it")
def test_blank_lines_take_no_memory(project):
    body = """
        for _ in range(int(q)):
            sys.stdout.write("\\n" * 1_000_000)
        sys.stdout.flush()
        peak = next(line for line in open(f"/proc/{os.getppid()}/status") if line.startswith("VmHWM"))
        reply(output=int(peak.split()[1]) // 1024)
    """
    peak_mb = column(run(project, body, [0, 200], "-j", 1), "output")
    assert peak_mb["200"] - peak_mb["0"] < 30


def test_a_flood_on_stderr_does_not_hold_up_the_answer(project):
    result = run(project, "sys.stderr.write('x' * 2_000_000); reply(output=q)", "ab", "-j", 1)
    assert column(result, "output") == {"a": "a", "b": "b"}
