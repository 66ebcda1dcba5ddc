import numpy as np
import pytest
from scipy import sparse

import beliefkit as bk
from beliefkit.models import Tiger

# Seeing the state, open the right door for ever: 200. Told it one step late, listen and then open.
LATE = (-1 + 0.95 * 10) / (1 - 0.95**2)


@pytest.mark.parametrize(
    ("method", "upper"), [("blind", 189), ("qmdp", 189), ("fast-informed", LATE)]
)
def test_upper_bounds_on_tiger(method, upper):
    solution = bk.solve(Tiger(), method=method)
    assert solution.upper == pytest.approx(upper, rel=1e-6)
    assert bk.evaluate(Tiger(), solution.policy) >= solution.lower - 1e-9


def test_qmdp_is_exact_where_values_spread_slowly():
    """Walk left or right towards one paying state. With the start known, QMDP is the optimum."""
    cells, goal, discount = np.arange(3000), 1000, 0.9999
    stay = sparse.eye_array(len(cells), format="csr")
    moves = [stay[np.clip(cells + step, 0, cells[-1])] for step in (-1, 1)]
    reward, blank = np.c_[cells == goal, cells == goal] * 1.0, np.ones((2, len(cells), 1))
    model = bk.TabularPOMDP(moves, reward, emission=blank, start=cells == 0, discount=discount)
    upper = bk.solve(model, method="blind").upper
    assert upper == pytest.approx(discount**goal / (1 - discount**2), rel=1e-7)


def test_the_blind_tiger_policy_listens_for_ever():
    assert bk.solve(Tiger(), method="blind").value == pytest.approx(-20)
    assert bk.solve(Tiger(), method="blind", horizon=3, discount=1).value == pytest.approx(-3)


@pytest.mark.parametrize("method", ["qmdp", "fast-informed"])
def test_greedy_policies_open_a_door_once_sure(method):
    solution = bk.solve(Tiger(), method=method)
    assert [solution.action(belief) for belief in ([0.5, 0.5], [0.99, 0.01])] == ["listen", "right"]
    assert solution.value > 19


@pytest.mark.parametrize("method", ["blind", "qmdp", "fast-informed"])
@pytest.mark.parametrize("horizon", [None, 400])
def test_bounds_are_true_with_no_time_at_all(method, horizon):
    solution = bk.solve(Tiger(), method=method, horizon=horizon, time_limit=0)
    assert -np.inf < solution.lower <= 19.37 <= solution.upper < np.inf


@pytest.mark.parametrize(
    ("transition", "reward", "start", "value"),
    [
        ([[0, 1, 0], [0.25, 0, 0.75], [0, 0, 1]], [-1, 0, 0], [0, 0.9, 0.1], -0.3),
        ([[0, 1], [0, 1]], [1, 0], [1, 0], 1),
    ],
)
def test_a_total_whose_end_is_sure_or_periodic(transition, reward, start, value):
    blank = np.ones((1, len(start), 1))
    model = bk.TabularPOMDP([transition], np.c_[reward], emission=blank, start=start)
    assert bk.solve(model, method="blind").value == pytest.approx(value)


@pytest.mark.filterwarnings("ignore::beliefkit.ApproximationWarning")
@pytest.mark.parametrize("horizon", [1, 2, 7, 1000])
@pytest.mark.parametrize("method", ["auto", "exact", "search", "point-based", "qmdp", "blind"])
def test_with_no_time_the_bounds_are_the_extreme_rewards(method, horizon):
    solution = bk.solve(Tiger(), method=method, horizon=horizon, time_limit=0)
    steps = (1 - 0.95**horizon) / (1 - 0.95)
    assert solution.lower == pytest.approx(-100 * steps)
    assert solution.upper == pytest.approx(-1 + 10 * (steps - 1))


@pytest.mark.parametrize("end", [1e-12, 1e-17, 1e-30])
@pytest.mark.parametrize(("stay", "back"), [(0.1, 0.2), (0.3, 0.6), (0.7, 0.9)])
def test_an_end_as_rare_as_rounding_leaves_the_lower_bound_true(end, stay, back):
    model = bk.TabularPOMDP(
        transition=[[[stay, 1 - stay - end, end], [back, 1 - back, 0], [0, 0, 1]]],
        emission=np.ones((1, 3, 1)),
        reward=[[-1], [-2], [0]],
        terminal=[False, False, True],
        start=[1, 0, 0],
    )
    assert bk.solve(model, method="blind").lower <= -(1 + 2 * (1 - stay) / back) / end
