"""What a call costs: the rate sheet, `pricing`, and budgets."""

import pytest

from stubs import anthropic_reply, openai_reply
from vendors import asking, strict

MILLION = 1_000_000


def costs(result):
    return {case["cell"]["provider_id"]: case["cost_usd"] for case in result.cases}


def test_each_spelling_of_a_model_finds_its_row(project, serve):
    stub = serve(strict(lambda request: openai_reply("x", usage=(MILLION, 2 * MILLION))))
    haiku, mini = 1 + 2 * 5, 0.15 + 2 * 0.6
    expected = {
        "claude-haiku-4-5": haiku,
        "claude-haiku-4-5-20251001": haiku,
        "claude-haiku-4-5@20251001": haiku,
        "anthropic.claude-haiku-4-5-20251001-v1:0": haiku,
        "us.anthropic.claude-haiku-4-5-20251001-v1:0": 1.1 * haiku,  # a region costs a tenth more
        "anthropic/claude-haiku-4.5": haiku,
        "claude-opus-5": 5 + 2 * 25,
        "claude-opus-5-5": 4 + 2 * 20,
        "claude-fable-5-2": 8 + 2 * 40,
        "claude-sonnet-5-6": 2 + 2 * 10,
        "gpt-4o-mini": mini,
        "gpt-4o-mini-2024-07-18": mini,
        "openai/gpt-4o-mini": mini,
        "gpt-4o": 2.5 + 2 * 10,
        "gpt-5.4-mini": 0.75 + 2 * 4.5,
    }
    project.suite(providers=[stub.provider(id=name, model=name) for name in expected], tests=asking(["hi"]))
    result = project.run()
    assert costs(result) == pytest.approx(expected)
    assert result.json["summary"]["cost_usd"] == pytest.approx(sum(expected.values()))


def test_a_model_without_a_known_rate_has_no_cost_and_is_named_once(project, serve):
    names = ["my-own-model", "gpt-4o-mini-tts", "claude-opus-5-9"]
    stub = serve(strict())
    project.suite(providers=[stub.provider(id=f"p{n}", model=m) for n, m in enumerate(names)], tests=asking(range(3)))
    result = project.run()
    assert (result.code, {case["cost_usd"] for case in result.cases}) == (0, {None})
    assert [result.stderr.count(name) for name in names] == [1] * len(names), result.stderr


def test_cache_tokens_have_their_own_rates_and_pricing_is_laid_over_the_sheet(project, serve):
    claude, gpt = anthropic_reply("x", usage=(MILLION, MILLION)), openai_reply("x", usage=(3 * MILLION, MILLION))
    claude["usage"] |= {
        "cache_read_input_tokens": MILLION,
        "cache_creation_input_tokens": 3 * MILLION,
        "cache_creation": {"ephemeral_1h_input_tokens": MILLION},
    }
    gpt["usage"]["prompt_tokens_details"] = {"cached_tokens": 2 * MILLION}
    stub = serve(strict(lambda request: claude if request.path.endswith("/messages") else gpt))
    kinds = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    own = {f"{kind}_per_mtok": 10**n for n, kind in enumerate(kinds)}
    providers = [
        stub.provider("anthropic", id="sheet", model="claude-haiku-4-5"),
        stub.provider("anthropic", id="laid-over", model="claude-haiku-4-5", pricing={"output_per_mtok": 0}),
        stub.provider("anthropic", id="own", pricing=own),
        stub.provider("anthropic", id="half-given", pricing={"input_per_mtok": 1}),
        stub.provider(id="gpt", model="gpt-4o"),
    ]
    project.suite(providers=providers, tests=asking(["hi"]))
    sheet = 1 + 5 + 0.1 + 2 * 1.25 + 2
    expected = {"sheet": sheet, "laid-over": sheet - 5, "own": 12111, "half-given": None, "gpt": 2.5 + 2 * 1.25 + 10}
    assert costs(project.run()) == pytest.approx(expected)


def test_a_changed_price_changes_the_result_without_a_call(project, serve):
    stub, found = serve(strict()), []
    for rate in (1000, 3000):
        provider = stub.provider(pricing={"input_per_mtok": rate, "output_per_mtok": 0})
        project.suite(providers=[provider], tests=asking(["hi"], {"type": "cost", "max": 0.02}))
        result = project.run()
        found.append((result.code, result.cases[0]["cost_usd"]))
    assert (found, len(stub.requests)) == ([(0, 0.01), (1, 0.03)], 1)
    assert result.json["summary"]["cache_savings_usd"] == 0.03


def test_a_cost_budget_on_a_model_with_no_rate_is_refused_before_any_call(project, serve):
    stub = serve(strict())
    project.suite(providers=[stub.provider()], tests=asking(["hi"], {"type": "cost", "max": 1}))
    result = project.run()
    assert (result.code, stub.requests) == (2, [])
    assert "pricing" in result.stdout + result.stderr


@pytest.mark.parametrize("usage", [None, (0, 0)], ids=str)
def test_a_budget_with_nothing_to_measure_is_an_error_unless_allowed(project, serve, usage):
    provider = serve(strict(lambda request: openai_reply("x", usage=usage))).provider(model="gpt-4o")
    tests = [asking([kind], {"type": kind, "max": 1})[0] for kind in ("cost", "tokens")]
    for runner, code, status in (({}, 2, "error"), ({"unreported_budgets": "pass"}, 0, "pass")):
        project.suite(providers=[provider], runner=runner, tests=tests)
        result = project.run()
        assert (result.code, result.statuses) == (code, {"cost": status, "tokens": status})
        for kind, case in result.by_id.items():
            assert f"{kind} not reported; budget not enforced" in case["asserts"][0]["reason"]


@pytest.mark.parametrize("kind, reply", [("openai", openai_reply), ("anthropic", anthropic_reply)])
@pytest.mark.parametrize("usage, code, cost", [((0, 0), 2, None), ((MILLION, 0), 0, 1), ((0, MILLION), 0, 2)], ids=str)
def test_usage_counts_unless_it_is_all_zero(project, serve, kind, reply, usage, code, cost):
    stub = serve(strict(lambda request: reply("x", usage=usage)))
    provider = stub.provider(kind, pricing={"input_per_mtok": 1, "output_per_mtok": 2})
    project.suite(providers=[provider], tests=asking(["hi"], {"type": "cost", "max": 5}))
    result = project.run()
    assert (result.code, costs(result)) == (code, {"model": cost})
