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
from beliefkit.solvers.solve import pose, solve

MOST_SEARCHED = 3_000_000  # beliefs times states, if the search could merge and prune none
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
    branches, depth = len(model.actions) * len(model.observations), (model.horizon or 0) - 1
    if depth * math.log(branches) <= math.log(MOST_SEARCHED / len(model.states)):
        return solve(model, method="search", time_limit=math.inf)
    method, problem = pose(model, own_criterion(model), "point-based", time_limit=math.inf)
    return method.run(_FewRounds(model, problem.criterion, own_criterion=problem.own_criterion))


class _FewRounds(Problem):
    def report(self, lower: float, upper: float) -> bool:
        return super().report(lower, upper) or len(self.history) > MOST_ROUNDS


def _is_loose(solution: Solution) -> bool:
    """Whether `solve` would have warned, which asks less of the point-based method than we do."""
    return solution.upper - solution.lower > solution.tolerance * APPROXIMATE / EXACT
