"""Exact alpha vectors for a finite horizon."""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, owners, starts
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.solvers.bounds import Envelope, EnvelopeBounds
from beliefkit.solvers.pomdp.exact.backup import Layer, backup, finest_tolerance
from beliefkit.solvers.pomdp.exact.budget import MOST_VALUES, Budget
from beliefkit.solvers.pomdp.exact.matching import closest
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution


class Stages(NamedTuple):
    """Consecutive stages, in order, with the same number of nodes."""

    vectors: Floats  # [stage * node, state]
    action: Indices  # [stage * node]
    successor: Indices  # [stage * node, observation] -> node of the next stage
    slack: list[float]  # [stage]: how far the optimum may lie above the envelope


class Drift(NamedTuple):
    heirs: Indices  # [old vector] -> the new one that is above it by the gain, or more
    gain: float
    loss: float  # the most that is lost at each stage by adding only the gain


def solve_finite(problem: Problem, budget: Budget) -> Solution | None:
    """The default tolerance depends on the answer, so a value near zero may take a second pass."""
    horizon, discount = problem.criterion.horizon or 0, problem.criterion.discount
    steps = horizon if discount == 1 else min(horizon, 1 / (1 - discount))
    gap, solution = np.inf, None
    while (stages := _induction(problem, budget, steps, gap)) is not None:
        solution = _assemble(problem, stages)
        if solution.converged or gap < np.inf:
            break
        gap = solution.tolerance
    return solution


def _induction(problem: Problem, budget: Budget, steps: float, gap: float) -> list[Stages] | None:
    model, horizon, discount = problem.model, problem.criterion.horizon, problem.criterion.discount
    assert horizon is not None
    # Beliefs far from the start may be worth much less than it, and must be right too.
    coarsest, finest = (
        problem.relative_tolerance * problem.typical_reward,
        finest_tolerance(problem),
    )
    limit = min(gap / steps, coarsest if problem.tolerance is None else np.inf)
    vectors, slack, stages, stored = model.final_reward[None], 0.0, [], 0
    for stage in reversed(range(horizon)):
        value = float((vectors @ model.start).max())
        accepted = problem.accepted_gap(value, value) if gap == np.inf else gap
        tolerance = max(min(accepted / steps, limit) / 2, finest)
        if (layer := backup(problem, stage, vectors, tolerance, budget)) is None:
            return None
        slack = layer.loss + discount * slack
        stages.append(Stages(layer.vectors, layer.action, layer.successor, [slack]))
        size = layer.vectors.size + layer.successor.size
        repeatable = stage > 0 and not model.staged and stored + stage * size < MOST_VALUES
        if repeatable and (drift := _drift(layer, vectors, discount, tolerance, budget)):
            return [_repeated(layer, drift, discount, stage, slack), *reversed(stages)]
        vectors, stored, done = layer.vectors, stored + size, horizon - stage
        goal = horizon if model.staged else min(horizon, 2 * done + 20)  # it may yet repeat
        if stage > 0 and (stored > MOST_VALUES or not budget.allows(done, goal)):
            return None
    return stages[::-1]


def _drift(
    layer: Layer, following: Floats, discount: float, tolerance: float, budget: Budget
) -> Drift | None:
    """Whether the last backup only added a constant, to within the tolerance."""
    if len(following) != len(layer.vectors):
        return None
    rises = layer.vectors.max(axis=0) - following.max(axis=0)
    if rises.max() - rises.min() > tolerance:
        return None
    heirs, fall = closest(following, layer.vectors, following, 0.0, budget.clock.alarm())
    rise = closest(layer.vectors, following, following, 0.0, budget.clock.alarm())[1]
    loss = layer.loss + discount * (rise + fall)
    return Drift(heirs, -fall, loss) if loss <= tolerance else None


def _repeated(layer: Layer, drift: Drift, discount: float, count: int, slack: float) -> Stages:
    """The `count` earlier stages at once: each adds what the one after it added, discounted."""
    powers = discount ** np.arange(count)
    sums = powers.cumsum()[::-1]
    vectors = layer.vectors + discount * drift.gain * sums[:, None, None]
    return Stages(
        vectors.reshape(-1, layer.vectors.shape[1]),
        np.tile(layer.action, count),
        np.tile(drift.heirs[layer.successor], (count, 1)),
        (drift.loss * sums + slack * discount * powers[::-1]).tolist(),
    )


def _assemble(problem: Problem, runs: list[Stages]) -> Solution:
    vectors, action, successor, slack = map(np.concatenate, zip(*runs, strict=True))
    lengths = [len(run.slack) for run in runs]
    first = starts(np.repeat([len(run.action) // len(run.slack) for run in runs], lengths))
    successor += first[owners(first) + 1, None]
    successor[first[-2] :] = -1
    policy = GraphPolicy(problem.model, problem.criterion, first, vectors, action, successor)
    envelope = Envelope(first, vectors)
    return problem.solution("exact", policy, EnvelopeBounds(envelope, envelope, slack))
