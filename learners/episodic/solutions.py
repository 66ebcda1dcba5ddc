"""Each candidate's optimal policy.

Effort is counted in work and never in seconds, so every machine finds the same policies, and a
saved agent goes on with the ones it had.
"""

import math
import warnings

from beliefkit.framework.errors import ApproximationWarning
from beliefkit.framework.tabular import Tabular, own_criterion
from beliefkit.learners.task import Task
from beliefkit.solvers.problem import APPROXIMATE, EXACT, Problem
from beliefkit.solvers.solution import Solution
from beliefkit.solvers.solve import solve

MOST_SEARCHED = 2_000_000  # beliefs times states
MOST_ROUNDS = 20  # of the point-based solver


def solutions_of(task: Task) -> list[Solution]:
    solutions = [_solved(model) for model in task.models]
    loose = [k for k, solution in enumerate(solutions) if _is_loose(solution)]
    if loose:
        worst = max(loose, key=lambda k: solutions[k].upper - solutions[k].lower)
        warnings.warn(
            f"{len(loose)} of the candidates are too large to solve exactly, and regret is "
            f"counted against the best policies found: at worst, for {task.names[worst]}, that "
            f"earns {solutions[worst].lower:.6g}, and the optimum is at most "
            f"{solutions[worst].upper:.6g}",
            ApproximationWarning,
            stacklevel=2,
        )
    return solutions


def _solved(model: Tabular) -> Solution:
    if model.kind == "mdp":
        return solve(model, time_limit=math.inf)
    from beliefkit.solvers.pomdp.exact.search.method import search_within
    from beliefkit.solvers.pomdp.point_based.method import point_based

    criterion = own_criterion(model)
    problem = _FewRounds(model, criterion)
    return search_within(problem, MOST_SEARCHED // len(model.states)) or point_based(problem)


class _FewRounds(Problem):
    """It has all the time it needs, and asks for the optimum, but stops after so many reports."""

    def report(self, lower: float, upper: float) -> bool:
        return super().report(lower, upper) or len(self.history) > MOST_ROUNDS


def _is_loose(solution: Solution) -> bool:
    """Whether `solve` would have warned, which asks less of the point-based method than we do."""
    return solution.upper - solution.lower > solution.tolerance * APPROXIMATE / EXACT
