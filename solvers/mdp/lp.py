"""The linear programmes over how often each pair is taken (Puterman 1994, sections 6.9 and 9.3).

An LP solver works to fixed tolerances, so its answer is taken as a policy and never as a value:
the callers evaluate that policy exactly, and improve it if the tolerances hid anything.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Flags, Floats, Indices, SparseMatrix
from beliefkit.framework.errors import ModelError
from beliefkit.framework.table import Table
from beliefkit.solvers.chains.timing import OutOfTime, within
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.structure import any_pair, by_state, first_pairs
from beliefkit.solvers.problem import Problem

MOST_ENTRIES = 5_000_000
WIDEST_REWARD = 1e6  # typical rewards; beyond this a penalty would only drown the others


def maximise(clock: Clock, build: Callable[[Any], tuple[Any, list[Any]]]) -> list[Any] | None:
    """Solve the objective and constraints that `build(cvxpy)` gives. Returns the constraints,
    or None if there is no optimum."""

    def run() -> list[Any] | None:
        import cvxpy

        objective, constraints = build(cvxpy)
        programme = cvxpy.Problem(cvxpy.Maximize(objective), constraints)
        options = {
            "method": "highs",
            "time_limit": min(clock.remaining(), 1e9),
            "primal_feasibility_tolerance": 1e-10,
            "dual_feasibility_tolerance": 1e-10,
        }
        try:
            programme.solve(solver=cvxpy.SCIPY, scipy_options=options)
        except cvxpy.SolverError:
            return None
        return constraints if programme.status == cvxpy.OPTIMAL else None

    return within(clock, run)


def require_small(problem: Problem) -> None:
    model = problem.model
    entries = sum(len(table.transition.column) for table in model.tables)
    entries *= (problem.criterion.horizon or 1) // len(model.tables)
    if entries > MOST_ENTRIES:
        raise ModelError(
            f"the linear programme for {model.name} would have {entries:,} transitions, and the "
            f"limit is {MOST_ENTRIES:,}; use method='auto'"
        )


def finite_policy(problem: Problem) -> list[Indices] | None:
    """[stage][state] -> pair"""
    model, horizon, discount = (
        problem.model,
        problem.criterion.horizon or 0,
        problem.criterion.discount,
    )
    tables = [model.table(stage) for stage in range(horizon)]
    entering = [discount * _entering(table) for table in tables]
    flow = sparse.block_diag([_leaving(table) for table in tables], "csr")
    arrivals = sparse.block_diag(entering, "csr")
    flow -= sparse.eye_array(flow.shape[0], k=-len(model.states)) @ arrivals
    rewards = [table.reward for table in tables]
    rewards[-1] = rewards[-1] + model.final_reward @ entering[-1]
    taken = _frequencies(problem, np.concatenate(rewards), flow, np.ones(flow.shape[0]))
    if taken is None:
        return None
    layers = np.split(taken, np.cumsum([len(reward) for reward in rewards[:-1]], dtype=int))
    return [first_pairs(table, layer) for table, layer in zip(tables, layers, strict=True)]


def discounted_policy(problem: Problem) -> Indices | None:
    table = problem.model.table()
    flow = _leaving(table) - problem.criterion.discount * _entering(table)
    taken = _frequencies(problem, table.reward, flow, np.ones(flow.shape[0]))
    return None if taken is None else first_pairs(table, taken)


def average_policy(problem: Problem) -> Indices | None:
    """The first half of the variables is the long run, and the second the way there."""
    table, states = problem.model.table(), len(problem.model.states)
    balance = _leaving(table) - _entering(table)
    flow = sparse.block_array([[balance, None], [_leaving(table), balance]], format="csr")
    reward = np.concatenate([table.reward, np.zeros(len(table.reward))])
    taken = _frequencies(problem, reward, flow, np.repeat([0.0, 1.0], states))
    if taken is None:
        return None
    lasting, passing = (first_pairs(table, half) for half in np.split(taken, 2))
    return np.where(taken[lasting] > 0, lasting, passing)


def total_policy(problem: Problem, safe: Flags, can_rest: Flags) -> Indices | None:
    """Flow may stop at the states that can rest."""
    table = problem.model.table()
    balance = (_leaving(table) - _entering(table)).tocsc()[:, safe]
    stops = sparse.eye_array(len(can_rest), format="csc")[:, can_rest]
    reward = np.concatenate([table.reward[safe], np.zeros(stops.shape[1])])
    flow = sparse.hstack([balance, stops], "csr")
    taken = _frequencies(problem, reward, flow, any_pair(table, safe).astype(np.float64))
    if taken is None:
        return None
    score = np.full(len(safe), -np.inf)
    score[safe] = taken[: balance.shape[1]]
    return first_pairs(table, score)


def _frequencies(
    problem: Problem, reward: Floats, flow: SparseMatrix, supply: Floats
) -> Floats | None:
    scaled = np.clip(reward / problem.typical_reward, -WIDEST_REWARD, WIDEST_REWARD)

    def build(cvxpy: Any) -> tuple[Any, list[Any]]:
        taken = cvxpy.Variable(len(reward), nonneg=True)
        return scaled @ taken, [flow @ taken == supply]

    try:
        solved = maximise(problem.clock, build)
    except OutOfTime:
        return None
    return None if solved is None else np.asarray(solved[0].variables()[0].value)


def _leaving(table: Table) -> SparseMatrix:
    """[state, pair]"""
    return by_state(table, np.ones(len(table.reward)))


def _entering(table: Table) -> SparseMatrix:
    """[next state, pair]"""
    return table.transition.matrix(len(table.first_pair) - 1).T
