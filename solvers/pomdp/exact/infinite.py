"""Policy iteration and value iteration on alpha vectors, without a horizon.

After each backup its plans are closed into a graph, and what that graph earns is the lower bound.
"""

from contextlib import suppress

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.pomdp.exact.backup import Backup, back_up, finest_tolerance
from beliefkit.solvers.pomdp.exact.bracket import Bracket, UpperBound, finite_vectors
from beliefkit.solvers.pomdp.exact.budget import Budget, OverBudget
from beliefkit.solvers.pomdp.exact.lyapunov import Lyapunov, find_lyapunov
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

RESIDUAL_OVER_TOLERANCE = 30  # how much finer a backup prunes than the least residual so far
PATIENCE = 50  # backups without progress, beyond one for each state


def solve_infinite(problem: Problem, budget: Budget) -> Solution:
    """The best bounds found; under a trial budget, only if they meet at every belief."""
    bracket, lyapunov = Bracket(problem, budget), None
    if problem.criterion.kind == "total":
        lyapunov = find_lyapunov(problem, budget.clock)
        if lyapunov is None:
            with suppress(OverBudget):
                _value_iteration_from_above(bracket)
    if not bracket.closed:
        with suppress(OverBudget):
            _policy_iteration(bracket, lyapunov)
    if budget.trial and not bracket.closed:
        raise OverBudget
    return bracket.solution()


def _policy_iteration(bracket: Bracket, lyapunov: Lyapunov | None) -> None:
    """Each backup starts from the last one and from what its graph earns.

    The residual is the most that a backup raises any belief. Pruning is coarse while it is large,
    which keeps the sets small.
    """
    problem, pruner, states = bracket.problem, bracket.pruner, len(bracket.problem.model.states)
    candidates = finite_vectors(bracket.graph.vectors)
    if not len(candidates):
        candidates = np.zeros((1, states))
    least_residual, improved_at, done = np.inf, 0, 0
    pruning_share = 1 / 8  # of the target residual
    while not bracket.closed and done < improved_at + PATIENCE + states:
        bracket.budget.check_progress(done, 2 * done + 5)
        gap = bracket.target_gap(value := bracket.at_start(candidates))
        target_residual = gap * _contraction(bracket, lyapunov, value)
        tolerance = max(pruning_share * target_residual, finest_tolerance(problem))
        if done:
            tolerance = max(tolerance, least_residual / RESIDUAL_OVER_TOLERANCE)

        kept, witnesses, _ = pruner.prune(candidates.T.copy(), tolerance / 2)
        vectors = candidates[kept]
        backup = back_up(problem, 0, vectors, tolerance, pruner)
        residual = pruner.excess(backup.vectors, vectors, tolerance) + backup.loss
        graph = bracket.close_graph(backup, vectors, witnesses, gap)
        bracket.update(graph, _upper_bound(bracket, lyapunov, vectors, backup, residual), gap)

        if residual < target_residual / 2:
            pruning_share /= 2  # the values are there, but the graph that follows them is too rough
        if residual < least_residual:
            least_residual, improved_at = residual, done
        candidates = np.concatenate([finite_vectors(graph.vectors), backup.vectors])
        done += 1


def _contraction(bracket: Bracket, lyapunov: Lyapunov | None, value: float) -> float:
    """The ratio of a residual to the gap that `_upper_bound` makes of it."""
    if lyapunov is None:
        return 1 - bracket.problem.criterion.discount
    distance = abs(bracket.at_start(lyapunov.values[None]) - value)
    return lyapunov.margin / (lyapunov.margin + distance)


def _upper_bound(
    bracket: Bracket, lyapunov: Lyapunov | None, vectors: Floats, backup: Backup, residual: float
) -> UpperBound:
    """What follows from the backup of `vectors` raising no belief by more than `residual`."""
    discount, rounding = bracket.problem.criterion.discount, finest_tolerance(bracket.problem)
    if discount < 1 and residual < np.inf:
        return UpperBound(backup.vectors, backup.loss + discount * residual / (1 - discount))
    if lyapunov is not None:
        return UpperBound(lyapunov.upper_bound(vectors, residual), 0.0)
    # Values that a backup does not raise bound the total, if they are nowhere negative.
    zero = np.zeros_like(vectors[:1])
    if residual <= rounding and bracket.pruner.excess(zero, vectors, rounding) <= rounding:
        return UpperBound(vectors, 0.0)
    return bracket.upper


def _value_iteration_from_above(bracket: Bracket) -> None:
    """Back up an upper bound, so that every iterate is one, until it stops falling."""
    problem, pruner, states = bracket.problem, bracket.pruner, len(bracket.problem.model.states)
    if not np.isfinite(bracket.upper.vectors).all():
        return
    kept, witnesses, slack = pruner.prune(bracket.upper.vectors.T.copy(), finest_tolerance(problem))
    vectors = bracket.upper.vectors[kept]
    least_fall, improved_at, done = np.inf, 0, 0
    while done < improved_at + PATIENCE + states:
        bracket.budget.check_progress(done, 2 * done + 20)
        gap = bracket.target_gap(bracket.at_start(vectors))
        # Over all backups, these losses add up to a tenth of the gap.
        tolerance = max(gap / 8 / (done + 8) ** 1.5, finest_tolerance(problem))
        backup = back_up(problem, 0, vectors, tolerance, pruner)
        slack += backup.loss
        graph = bracket.close_graph(backup, vectors, witnesses, gap)
        bracket.update(graph, UpperBound(backup.vectors, slack), gap)
        if bracket.closed:
            return
        if (fall := pruner.excess(vectors, backup.vectors, tolerance)) <= tolerance:
            return
        if fall < 0.99 * least_fall:
            least_fall, improved_at = fall, done
        vectors, witnesses = backup.vectors, backup.witnesses
        done += 1
