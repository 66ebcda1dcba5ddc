"""Backward induction over a finite horizon."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import kernel
from beliefkit.framework.policies.states import StatePolicy
from beliefkit.solvers.bounds import StateBounds
from beliefkit.solvers.mdp.bellman import (
    TIE,
    Bellman,
    Choices,
    Step,
    back_up,
    q_values,
    require_representable,
)
from beliefkit.solvers.mdp.shortcuts import ENTRIES_WORTH_SHARING
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

MOST_DECISIONS = 10**9  # stages times states, at 12 bytes each
SECONDS_TO_BOUND_A_DECISION = 1.5e-8
GRACE = 0.1  # seconds
ENTRIES_BETWEEN_CLOCK_READS = 2_000_000


def backward_induction(problem: Problem, method: str = "backward-induction") -> Solution:
    model, horizon = problem.model, problem.criterion.horizon or 0
    states = len(model.states)
    if horizon * states > MOST_DECISIONS:
        raise ModelError(
            f"a policy for {horizon:,} stages of {states:,} states is too large to store: the "
            f"limit is {MOST_DECISIONS:,} decisions; use a discount or average reward instead"
        )
    values = np.empty((horizon + 1, states))
    choice = np.empty((horizon, states), np.int32)
    values[horizon] = model.final_reward
    unsolved = _induct(problem, values, choice)
    require_representable(values[unsolved])
    if not unsolved:
        return _solution(problem, method, choice, values[:-1], values[:-1])
    if model.staged:
        lower, upper = _bound_by_rewards(problem, values, choice, unsolved)
    elif unsolved * states * SECONDS_TO_BOUND_A_DECISION < problem.clock.remaining() + GRACE:
        lower, upper = _repeat_rule(problem, values, choice, unsolved)
    else:
        return _outline(problem, method, values, choice)
    return _solution(problem, method, choice, lower[:-1], upper[:-1])


def _induct(problem: Problem, values: Floats, choice: Indices) -> int:
    """Fill in stages from the last, and say how many there was no time for."""
    model, discount, margin = problem.model, float(problem.criterion.discount), _margin(problem)
    stage, states = choice.shape
    bellman = None
    while stage:
        choices = Choices.of(model.table(stage - 1))
        entries = len(choices.transition.column)
        if entries <= ENTRIES_WORTH_SHARING:
            run = 1 if model.staged else ENTRIES_BETWEEN_CLOCK_READS // entries
            end, stage = stage, max(0, stage - run)
            _induct_small(choices, discount, margin, values[stage : end + 1], choice[stage:end])
        else:
            if bellman is None or model.staged:
                bellman = Bellman(choices, discount, once=model.staged)
            stage -= 1
            bellman.backup_into(values[stage], choice[stage], values[stage + 1], margin)
        if problem.clock.remaining() <= stage * states * SECONDS_TO_BOUND_A_DECISION:
            break
    return int(stage)


def _margin(problem: Problem) -> float:
    """Where rewards of both signs cancel, rounding is no smaller for the sum being small."""
    rewards = [problem.model.final_reward, *(table.reward for table in problem.model.tables)]
    mixed = any(r.min() < 0 for r in rewards) and any(r.max() > 0 for r in rewards)
    return TIE * problem.typical_reward if mixed else 0.0


@kernel
def _induct_small(
    choices: Choices, discount: float, margin: float, values: Floats, choice: Indices
) -> None:
    states = values.shape[1]
    pairs, lead = np.empty(states, np.int32), np.empty(states)
    for stage in range(len(choice) - 1, -1, -1):
        for state in range(states):
            lead[state] = 0.0
        later, now = values[stage + 1], values[stage]
        step = Step(later, discount, margin, 0.0, pairs, lead, now, choice[stage])
        back_up(choices, step, None, None, 0, states)


def _bound_by_rewards(
    problem: Problem, values: Floats, choice: Indices, unsolved: int
) -> tuple[Floats, Floats]:
    """Take the first action in the stages that there was no time to solve."""
    discount, lower, upper = problem.criterion.discount, values, values.copy()
    for stage in reversed(range(unsolved)):
        table = problem.model.table(stage)
        first = table.first_pair[:-1]
        choice[stage] = table.action[first]
        lower[stage] = table.reward[first] + discount * lower[stage + 1].min()
        upper[stage] = table.reward.max() + discount * upper[stage + 1].max()
    return lower, upper


def _repeat_rule(
    problem: Problem, values: Floats, choice: Indices, unsolved: int
) -> tuple[Floats, Floats]:
    """Use the earliest solved stage's rule in the stages that there was no time to solve."""
    lower, upper = values, np.empty_like(values)
    upper[unsolved:], choice[:unsolved] = values[unsolved:], choice[unsolved]
    least, most = _growth(problem, values, unsolved)
    np.add(upper[unsolved], least[:-1], out=lower[:unsolved])
    np.add(upper[unsolved], most[:-1], out=upper[:unsolved])
    return lower, upper


def _outline(problem: Problem, method: str, values: Floats, choice: Indices) -> Solution:
    """With no time even to fill the tables: the last rule throughout, and one bound a stage."""
    least, most = _growth(problem, values, len(choice) - 1)
    parts = choice[-1].copy(), values[-2].min() + least, values[-2].max() + most
    return _solution(problem, method, *(np.broadcast_to(part, choice.shape) for part in parts))


def _growth(problem: Problem, values: Floats, solved: int) -> tuple[Floats, Floats]:
    """[stage up to `solved`, 1]: the least and the most by which a value can pass that stage's,
    since no stage adds less than the next one's least or more than its most."""
    change = values[solved] - values[solved + 1]
    powers = problem.criterion.discount ** np.arange(solved + 1.0)
    weight = np.cumsum(powers)[::-1, None] - 1
    return weight * change.min(), weight * change.max()


def certified(problem: Problem, pairs: list[Indices]) -> Solution | None:
    """The solution that takes `pairs[stage][state]`, if no switch gains more than rounding."""
    model = problem.model
    values, choice = np.empty((len(pairs), len(model.states))), np.empty_like(pairs)
    later = model.final_reward
    for stage in reversed(range(len(pairs))):
        table = model.table(stage)
        worth = q_values(table.transition, table.reward, later, problem.criterion.discount)
        later = values[stage] = worth[pairs[stage]]
        choice[stage] = table.action[pairs[stage]]
        if (worth > (later + 4 * TIE * np.abs(later))[table.state]).any():
            return None
    return _solution(problem, "lp", choice, values, values)


def _solution(
    problem: Problem, method: str, choice: Indices, lower: Floats, upper: Floats
) -> Solution:
    if problem.model.is_cut:
        known = problem.model.explored(len(choice))
        lower, upper = np.where(known, lower, -np.inf), np.where(known, upper, np.inf)
    policy = StatePolicy(problem.model, problem.criterion, choice)
    return problem.solution(method, policy, StateBounds(lower, upper))
