from pathlib import Path

import pytest

import domarinn

SUITE = Path(__file__).parent


@pytest.mark.parametrize("case", domarinn.cases(SUITE), ids=str)
def test_case(case):
    case.check()


def test_whole_run():
    run = domarinn.run(SUITE)
    assert run.ok
    assert run.summary["passed"] == 2
