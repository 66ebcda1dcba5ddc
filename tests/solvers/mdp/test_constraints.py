import numpy as np
import pytest
from scipy.optimize import linprog

import beliefkit as bk
from beliefkit import testing

pytestmark = pytest.mark.filterwarnings("error::beliefkit.ApproximationWarning")

CRITERIA = {
    "finite": {"horizon": 4, "discount": 0.9},
    "discounted": {"discount": 0.9},
    "average": {},
}
STAY, SWITCH = np.eye(2), np.eye(2)[::-1]


def spent(model, cost, policy, average):
    other = bk.TabularMDP(**model.dense().keywords() | {"reward": cost, "final_reward": None})
    return testing.policy_value(other, policy, average=average)


def textbook_optimum(model, costs, limits, average):
    """The whole linear programme, written out densely."""
    dense, stages = model.dense(), model.horizon or 1
    states, actions = dense.reward.shape
    leaving = np.repeat(np.eye(states), actions, axis=1)
    entering = model.discount * dense.transition.transpose(2, 1, 0).reshape(states, -1)
    reward = np.tile(dense.reward.ravel(), stages)
    flow, supply = leaving - entering, dense.start
    if model.horizon:
        flow = np.kron(np.eye(stages), leaving) - np.kron(np.eye(stages, k=-1), entering)
        supply = np.r_[dense.start, np.zeros(states * (stages - 1))]
        reward[-states * actions :] += dense.final_reward @ entering
    elif average:
        flow, supply = np.vstack([flow, np.ones(len(reward))]), np.r_[np.zeros(states), 1]
    return -linprog(
        -reward, np.tile(costs.reshape(len(costs), -1), stages), limits, flow, supply
    ).fun


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(("count", "scale", "penalty"), [(1, 1, -1e12), (2, 1e-12, 0), (4, 1, 0)])
def test_the_policy_is_optimal_and_keeps_to_its_limits(criterion, count, scale, penalty):
    rng, average = np.random.default_rng(count), criterion == "average"
    transition, reward = rng.dirichlet(np.full(6, 0.5), (3, 6)), rng.random((6, 3))
    final, costs = rng.random(6), reward + rng.random((count, 6, 3))

    def built(scale, penalty):
        paid = scale * reward
        paid[0, 0] += penalty
        return bk.TabularMDP(transition, paid, final_reward=scale * final, **CRITERIA[criterion])

    model = built(scale, penalty)
    limits = np.full(count, {"finite": 3.439, "discounted": 10, "average": 1}[criterion])
    constraints = [
        bk.AtMost(lambda state, action, cost=cost: scale * cost[state, action], scale * limit)
        for cost, limit in zip(costs, limits, strict=True)
    ]
    solution = bk.solve(model, average=average, constraints=constraints)
    optimum = scale * textbook_optimum(built(1, max(penalty, -1e3)), costs, limits, average)
    assert solution.method == "lp"
    assert solution.value == pytest.approx(optimum, rel=1e-7, abs=0)
    assert solution.value < bk.solve(model, average=average).value
    earned = testing.policy_value(model, solution.policy, average=average)
    assert earned == pytest.approx(solution.value, rel=1e-9, abs=0)
    for cost, limit in zip(costs, limits, strict=True):
        assert spent(model, cost, solution.policy, average) <= limit * (1 + 1e-9)


def test_costs_see_labels_and_stages_but_no_terminal_state_or_barred_action():
    def wear(state, action, stage):
        assert state == "open"
        return {"rest": 0, "work": 1 + stage}[action]

    model = bk.TabularMDP(
        [STAY] * 3,
        [[0, 1, 9], [0, 0, 0]],
        start=[1, 0],
        horizon=3,
        terminal=["shut"],
        allowed=[[1, 1, 0], [1, 1, 1]],
        states=["open", "shut"],
        actions=["rest", "work", "cheat"],
    )
    solution = bk.solve(model, constraints=[bk.AtMost(wear, 2)])
    assert solution.value == pytest.approx(1.5)
    np.testing.assert_allclose(solution.policy.probability[:, 0, 1], [1, 0.5, 0], atol=1e-9)


def test_average_reward_splits_between_closed_classes():
    transition = [np.eye(3)[[1, 1, 2]], np.eye(3)[[2, 1, 2]]]
    model = bk.TabularMDP(transition, [[0, 0], [1, 1], [5, 5]], start=[1, 0, 0])
    solution = bk.solve(model, average=True, constraints=[bk.AtMost(lambda s, a: s == 2, 0.25)])
    assert solution.value == pytest.approx(2)
    np.testing.assert_allclose(solution.policy.probability[0, 0], [0.75, 0.25])


def test_average_reward_shares_time_between_classes_that_communicate():
    model, cost = (
        bk.TabularMDP([STAY, SWITCH], [[1, 0], [0.2, 0]], start=[1, 0]),
        np.eye(2) * [1, 0],
    )
    solution = bk.solve(model, average=True, constraints=[bk.AtMost(lambda *at: cost[at], 0.5)])
    assert testing.policy_value(model, solution.policy, average=True) == pytest.approx(0.6, 1e-7)
    assert spent(model, cost, solution.policy, True) <= 0.5 + 1e-9


def test_what_no_stationary_policy_earns_is_not_promised():
    model = bk.TabularMDP([STAY, np.eye(2)[[1, 1]]], [[1, 0], [0, 0]], start=[1, 0])
    first, second = (bk.AtMost(lambda s, a, here=here: s == here, 0.5) for here in (0, 1))
    with pytest.warns(bk.ApproximationWarning):
        solution = bk.solve(model, average=True, constraints=[first])
    assert (solution.lower, solution.upper) == pytest.approx((0, 0.5))
    with pytest.raises(bk.ModelError, match="no stationary policy"):
        bk.solve(model, average=True, constraints=[first, second])


@pytest.mark.parametrize(("limit", "value"), [(0, 0), (1e-12, 1e-12), (2, 2), (np.inf, 2)])
def test_limits_at_the_edges(limit, value):
    model = bk.TabularMDP([STAY, STAY], [[0, 1], [0, 1]], discount=0.5)
    solution = bk.solve(
        model, constraints=[bk.AtMost(lambda s, a: a, limit)], tolerance=1e-14 + value * 1e-8
    )
    assert solution.value == pytest.approx(value, rel=1e-7, abs=1e-20)


def idle(state, action):
    return 1 - action


@pytest.mark.parametrize(
    ("constraints", "words"),
    [
        ([bk.AtMost(lambda s, a: 1 + a, 1.5)], "infeasible.* below 2, and the limit is 1.5"),
        (
            [bk.AtMost(lambda s, a: a, 0.5), bk.AtMost(idle, 0.5)],
            r"infeasible.*idle \(constraint 2",
        ),
        ([bk.AtMost(lambda s, a: None, 1)], "None for state 0, action 0"),
        ([bk.AtMost(idle, np.nan)], "limit on idle cannot be nan"),
        ([bk.AtMost(lambda s, a, stage: 0, 1)], "needs a horizon"),
        ([idle], "AtMost"),
    ],
)
def test_refusals(constraints, words):
    model = bk.TabularMDP([STAY, SWITCH], np.ones((2, 2)), discount=0.5)
    with pytest.raises(bk.ModelError, match=words):
        bk.solve(model, constraints=constraints)


def test_the_last_sliver_of_a_limit_is_spent():
    model = bk.TabularMDP([[[1.0]], [[1.0]]], [[1.0, 2.0]])
    limit = bk.AtMost(lambda state, action: 1 + 1e-4 * action, 1 + 5e-10)
    solution = bk.solve(model, horizon=1, constraints=[limit])
    assert solution.converged
    assert solution.value == pytest.approx(1 + 5e-6, rel=1e-9)


@pytest.mark.parametrize("cost", [lambda state: 1, lambda state, action, week: 1])
def test_a_cost_with_the_wrong_parameters_is_explained(cost):
    model = bk.TabularMDP(np.ones((1, 1, 1)), [[1]], horizon=2)
    with pytest.raises(bk.ModelError, match=r"must take \(state, action\)"):
        bk.solve(model, constraints=[bk.AtMost(cost, 3)])
