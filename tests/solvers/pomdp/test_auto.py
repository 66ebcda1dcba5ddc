import pytest
from references import corpus_file, reference

import beliefkit as bk
from beliefkit.models import RockSample, Tiger


def test_small_problems_get_the_exact_answer():
    finite, endless = bk.solve(Tiger(), horizon=6), bk.solve(Tiger())
    assert (finite.method, endless.method) == ("exact", "exact")
    assert finite.value == pytest.approx(4.428531315017576, rel=1e-9)
    assert endless.value == pytest.approx(19.371368349, rel=2e-7)


@pytest.mark.parametrize(
    "name", [n for n, facts in reference("corpus").items() if "value" in facts]
)
def test_short_horizons_on_the_corpus(name):
    facts = reference("corpus")[name]
    solution = bk.solve(bk.read(corpus_file(name)), horizon=facts["horizon"])
    assert solution.converged
    assert solution.value == pytest.approx(facts["value"], rel=1e-6, abs=1e-12)


def test_larger_problems_get_the_point_based_tolerance():
    solution = bk.solve(RockSample(3, 2))
    assert solution.method == "point-based" and solution.converged
    assert solution.tolerance == pytest.approx(1e-3 * solution.value)


def test_running_out_of_time_warns():
    with pytest.warns(bk.ApproximationWarning, match="have not met"):
        solution = bk.solve(Tiger(), time_limit=0)
    assert solution.lower <= 19.371368349 <= solution.upper


def departing(solution):
    run = solution.policy.start()
    run.act()
    run.act(solution.model.observations[0], taken="left")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "ask",
    [
        lambda solution: solution.action([0.6, 0.4], stage=1),
        lambda solution: solution.policy.start(stage=1),
        departing,
    ],
)
def test_advice_away_from_the_start_warns_once_unless_it_is_proved(ask):
    ask(bk.solve(Tiger(), horizon=6, method="exact"))
    searched = bk.solve(Tiger(), horizon=6, method="search")
    assert searched.action([0.5, 0.5], stage=0) == searched.policy.start().act() == "listen"
    with pytest.warns(bk.ApproximationWarning, match="may not be the best"):
        ask(searched)
    ask(searched)
