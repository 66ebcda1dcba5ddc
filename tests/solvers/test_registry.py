"""Solvers that users write, with only the names that the manual gives."""

from itertools import product

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.models import Tiger
from beliefkit.solvers import Envelope, EnvelopeBounds, GraphPolicy, registry, solver


@pytest.fixture(autouse=True)
def _leave_no_trace(monkeypatch):
    registry.methods("mdp"), registry.methods("pomdp")
    monkeypatch.setattr(registry, "_METHODS", list(registry._METHODS))


def every_plan(problem):
    arrays, criterion = problem.model.dense(), problem.criterion
    actions, _, observations = arrays.emission.shape
    layers, following = [], arrays.final_reward[None]
    for _ in range(criterion.horizon):
        plans = np.array([*product(range(actions), *[range(len(following))] * observations)])
        action, edges = plans[:, 0], plans[:, 1:]
        future = np.einsum(
            "pst,pto,pot->ps", arrays.transition[action], arrays.emission[action], following[edges]
        )
        following = arrays.reward.T[action] + criterion.discount * future
        layers.insert(0, (following, action, edges))
    first = np.cumsum([0, *(len(action) for _, action, _ in layers)])
    vectors, action, successor = map(np.concatenate, zip(*layers, strict=True))
    successor += np.repeat(first[1:], np.diff(first))[:, None]
    successor[first[-2] :] = -1
    policy = GraphPolicy(problem.model, criterion, first, vectors, action, successor)
    envelope = Envelope(first, vectors)
    bounds = EnvelopeBounds(envelope, envelope, np.zeros(criterion.horizon))
    return problem.solution("every-plan", policy, bounds)


def test_a_new_pomdp_solver_works_with_everything(tmp_path):
    solver("every-plan", "pomdp", ["finite"])(every_plan)
    bk.save(bk.solve(Tiger(), horizon=3, method="every-plan"), tmp_path / "plan.bk")
    solution = bk.load(tmp_path / "plan.bk", Tiger())
    # Listen twice, then open a door if the two reports agree.
    expected = -1 - 0.95 + 0.95**2 * (0.85**2 * 10 - 0.15**2 * 100 - 2 * 0.85 * 0.15)
    assert solution.value == pytest.approx(expected)
    assert bk.evaluate(Tiger(), solution.policy) == pytest.approx(expected)
    assert solution.policy.start().act() == "listen"


@pytest.mark.parametrize(
    ("kind", "criteria"),
    [("MDP", ["finite"]), ("mdp", "finite"), ("mdp", ["horizon"]), ("mdp", [])],
)
def test_a_solver_that_could_never_be_chosen_is_refused(kind, criteria):
    with pytest.raises(bk.ModelError, match="'mine' needs the kind"):
        solver("mine", kind, criteria)
