import math
from typing import Literal

import numpy as np
import pytest
from scipy import stats

import beliefkit as bk
from beliefkit.models.tiger import Side

COUNTS = [
    *((bk.Poisson, stats.poisson, (mean,)) for mean in (1e-9, 0.2, 1, 7.5, 800, 1e6)),
    *((bk.Binomial, stats.binom, n_p) for n_p in ((1, 0.5), (10, 1e-5), (7, 0.999), (50_000, 0.3))),
    *((bk.Geometric, stats.geom, (p,)) for p in (0.001, 0.5, 0.999)),
]


@pytest.mark.parametrize(("ours", "theirs", "parameters"), COUNTS)
def test_counts_match_scipy_and_lose_no_mass(ours, theirs, parameters):
    distribution, reference = ours(*parameters), theirs(*parameters)
    values = list(distribution)
    assert np.allclose(list(distribution.values()), reference.pmf(values), rtol=1e-7, atol=0)
    assert reference.cdf(values[0] - 1) + reference.sf(values[-1]) < 1e-17
    assert distribution.expect() == pytest.approx(reference.mean(), rel=1e-12)


@pytest.mark.parametrize(
    ("distribution", "value"),
    [
        (bk.Poisson(0), 0),
        (bk.Binomial(0, 0.3), 0),
        (bk.Binomial(5, 0), 0),
        (bk.Binomial(np.int64(5), 1), 5),
        (bk.Geometric(1), 1),
        (bk.Bernoulli(0), False),
        (bk.Bernoulli(1), True),
        (bk.Bernoulli(1 - 0.9 - 0.1), False),
    ],
)
def test_edge_parameters_are_certain(distribution, value):
    assert dict(distribution) == {value: 1}


@pytest.mark.parametrize(
    "make",
    [
        lambda: bk.Bernoulli(1.2),
        lambda: bk.Bernoulli(math.nan),
        lambda: bk.Bernoulli("0.5"),
        lambda: bk.Binomial(2.5, 0.5),
        lambda: bk.Binomial(-1, 0.5),
        lambda: bk.Poisson(-1),
        lambda: bk.Poisson(math.inf),
        lambda: bk.Poisson(1e18),
        lambda: bk.Geometric(0),
        lambda: bk.Geometric(1e-12),
        lambda: bk.Uniform([]),
        lambda: bk.Uniform(int),
        lambda: bk.Uniform(4),
        lambda: bk.Uniform(range(10**12)),
        lambda: bk.Categorical({"a": 0.5, "b": 0.49999}),
        lambda: bk.Categorical({"a": 1.5, "b": -0.5}),
        lambda: bk.Categorical("ab", [1.0]),
        lambda: bk.Bernoulli(0.5).then(lambda _: {"a": 0.5}),
        lambda: bk.independent(*[bk.Bernoulli(0.5)] * 40),
    ],
)
def test_bad_parameters_are_refused(make):
    with pytest.raises(bk.ModelError):
        make()


def test_uniform_takes_types_and_collections():
    assert bk.Uniform(Side) == {Side.LEFT: 0.5, Side.RIGHT: 0.5}
    assert list(bk.Uniform(Literal["b", "a"])) == ["b", "a"]
    assert len(bk.Uniform(tuple[bool, Side])) == 4
    assert bk.Uniform("aaab") == {"a": 0.75, "b": 0.25}


def test_categorical_has_three_forms():
    assert bk.Categorical([0.25, 0, 0.75]) == bk.Categorical({0: 0.25, 2: 0.75})
    assert bk.Categorical([0, 2, 2], [0.25, 0.25, 0.5]) == {0: 0.25, 2: 0.75}


def test_combining():
    die = bk.Uniform(range(1, 7))
    assert bk.independent(die, die).map(sum)[7] == pytest.approx(1 / 6)
    assert bk.independent({"a": 0.25, "b": 0.75}, (1, 2)) == {
        ("a", (1, 2)): 0.25,
        ("b", (1, 2)): 0.75,
    }
    assert die.expect(lambda face: face**2) == pytest.approx(91 / 6)
    assert die[9] == 0 and 9 not in die


def test_thinning_a_poisson_count_gives_a_poisson_count():
    thinned = bk.Poisson(6).then(lambda count: bk.Binomial(count, 0.25))
    assert [thinned[k] for k in range(9)] == pytest.approx(stats.poisson.pmf(range(9), 1.5))
