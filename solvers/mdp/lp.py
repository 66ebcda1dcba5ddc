"""The linear programme of each criterion (Puterman 1994, sections 6.9 and 9.3).

Each is given by its flow equations over how often the pairs are taken: maximise reward · x subject
to flow x = supply and x >= 0. An LP solver works to fixed tolerances, so its answer is taken as a
policy and never as a value. That policy is evaluated exactly, and improved if need be.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Indices, SparseMatrix
from beliefkit.framework.errors import ModelError
from beliefkit.framework.tabular.table import Table
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp import average, discounted, finite, total
from beliefkit.solvers.mdp.bellman import TIE, q_values
from beliefkit.solvers.mdp.structure import any_pair, by_state, first_pairs
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

MOST_ENTRIES = 5_000_000
SET_UP_SECONDS_PER_ENTRY = 1e-6  # the solver does not count this towards its time limit
WIDEST_REWARD = 1e6  # typical rewards; beyond this a penalty would only drown the others


def solve_finite(problem: Problem) -> Solution:
    """There is a copy of the variables for each stage."""
    model, criterion = problem.model, problem.criterion
    _require_small(problem)
    tables = [model.table(stage) for stage in range(criterion.horizon or 0)]
    entering = [criterion.discount * _entering(table) for table in tables]
    leaving = sparse.block_diag([_leaving(table) for table in tables], "csr")
    one_stage_later = sparse.eye_array(leaving.shape[0], k=-len(model.states))
    flow = leaving - one_stage_later @ sparse.block_diag(entering, "csr")
    rewards = [table.reward for table in tables]
    rewards[-1] = rewards[-1] + model.final_reward @ entering[-1]
    taken = _frequencies(problem, np.concatenate(rewards), flow, np.ones(flow.shape[0]))
    if taken is not None:
        stages = np.split(taken, np.cumsum([len(reward) for reward in rewards])[:-1])
        pairs = [first_pairs(table, own) for table, own in zip(tables, stages, strict=True)]
        if (solution := _verify_finite(problem, pairs)) is not None:
            return solution
    return replace(finite.backward_induction(problem), method="lp")


def solve_discounted(problem: Problem) -> Solution:
    _require_small(problem)
    table = problem.model.table()
    flow = _leaving(table) - problem.criterion.discount * _entering(table)
    taken = _frequencies(problem, table.reward, flow, np.ones(flow.shape[0]))
    pairs = None if taken is None else first_pairs(table, taken)
    return discounted.policy_iteration_from(problem, pairs, "lp")


def solve_average(problem: Problem) -> Solution:
    """The first half of the variables is the long run, and the second the way there."""
    _require_small(problem)
    table, states = problem.model.table(), len(problem.model.states)
    balance = _leaving(table) - _entering(table)
    flow = sparse.block_array([[balance, None], [_leaving(table), balance]], format="csr")
    reward = np.concatenate([table.reward, np.zeros(len(table.reward))])
    taken, pairs = _frequencies(problem, reward, flow, np.repeat([0.0, 1.0], states)), None
    if taken is not None:
        recurrent, transient = (first_pairs(table, half) for half in np.split(taken, 2))
        pairs = np.where(taken[recurrent] > 0, recurrent, transient)
    return average.policy_iteration_from(problem, pairs, "lp")


def solve_total(problem: Problem) -> Solution:
    """The variables are the safe pairs, and stopping in each state that can rest."""
    _require_small(problem)
    table, iteration = problem.model.table(), total.PolicyIteration(problem)
    safe, can_rest = iteration.resting.safe, iteration.resting.can_rest
    balance = (_leaving(table) - _entering(table)).tocsc()[:, safe]
    stops = sparse.eye_array(len(can_rest), format="csc")[:, can_rest]
    flow = sparse.hstack([balance, stops], "csr")
    reward = np.concatenate([table.reward[safe], np.zeros(stops.shape[1])])
    taken = _frequencies(problem, reward, flow, any_pair(table, safe).astype(np.float64))
    if taken is None:
        return iteration.solve("lp")
    score = np.full(len(safe), -np.inf)
    score[safe] = taken[: balance.shape[1]]
    return iteration.solve("lp", guess=first_pairs(table, score))


def run_highs(objective: Any, constraints: list[Any], clock: Clock) -> bool:
    """Solve a cvxpy programme in the time that is left. Says whether an optimum was found."""
    import cvxpy

    programme = cvxpy.Problem(objective, constraints)
    options = {
        "method": "highs",
        "time_limit": min(clock.remaining(), 1e9),
        "primal_feasibility_tolerance": 1e-10,
        "dual_feasibility_tolerance": 1e-10,
    }
    try:
        programme.solve(solver=cvxpy.SCIPY, scipy_options=options)
    except cvxpy.SolverError:
        return False
    return bool(programme.status == cvxpy.OPTIMAL)


def _frequencies(
    problem: Problem, reward: Floats, flow: SparseMatrix, supply: Floats
) -> Floats | None:
    """The optimal x, if one is found in time."""
    clock = problem.clock.share(problem.clock.remaining() - SET_UP_SECONDS_PER_ENTRY * flow.nnz)
    if clock.expired() or not len(reward):
        return None
    import cvxpy

    scaled = np.clip(reward / problem.typical_reward, -WIDEST_REWARD, WIDEST_REWARD)
    if problem.criterion.horizon is not None:  # HiGHS presolves the dual, over the values, faster
        values = cvxpy.Variable(len(supply))
        no_advantage = flow.T @ values >= scaled
        found = run_highs(cvxpy.Minimize(supply @ values), [no_advantage], clock)
        return np.asarray(no_advantage.dual_value) if found else None
    taken = cvxpy.Variable(len(reward), nonneg=True)
    found = run_highs(cvxpy.Maximize(scaled @ taken), [flow @ taken == supply], clock)
    return np.asarray(taken.value) if found else None


def _verify_finite(problem: Problem, pairs: list[Indices]) -> Solution | None:
    """The solution that takes `pairs[stage][state]`, if no switch gains more than rounding."""
    model, discount = problem.model, float(problem.criterion.discount)
    values, choice = np.empty((len(pairs), len(model.states))), np.empty_like(pairs)
    later = model.final_reward
    for stage in reversed(range(len(pairs))):
        table = model.table(stage)
        q = np.empty(len(table.reward))
        q_values(table.transition, table.reward, later, discount, q)
        later = values[stage] = q[pairs[stage]]
        choice[stage] = table.action[pairs[stage]]
        if (
            not np.isfinite(later).all()
            or (q > (later + 4 * TIE * np.abs(later))[table.state]).any()
        ):
            return None
    return finite.finite_solution(problem, "lp", choice, values, values)


def _require_small(problem: Problem) -> None:
    model = problem.model
    entries = sum(len(table.transition.column) for table in model.tables)
    entries *= (problem.criterion.horizon or 1) // len(model.tables)
    if entries > MOST_ENTRIES:
        raise ModelError(
            f"the linear programme for {model.name} would have {entries:,} transitions, and the "
            f"limit is {MOST_ENTRIES:,}; use method='auto'"
        )


def _leaving(table: Table) -> SparseMatrix:
    """[state, pair]"""
    return by_state(table, np.ones(len(table.reward)))


def _entering(table: Table) -> SparseMatrix:
    """[next state, pair]"""
    return table.transition.matrix(len(table.first_pair) - 1).T
