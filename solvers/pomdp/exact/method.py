"""`method="exact"`: alpha vectors that are right at every belief."""

from beliefkit.solvers.pomdp.exact.budget import Budget, within_limits
from beliefkit.solvers.pomdp.exact.endless import solve_discounted, solve_total
from beliefkit.solvers.pomdp.exact.finite import solve_finite
from beliefkit.solvers.problem import Clock, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

_SOLVERS = {"finite": solve_finite, "discounted": solve_discounted, "total": solve_total}


@solver("exact", "pomdp", ["finite", "discounted", "total"])
def solve_exactly(problem: Problem) -> Solution:
    """Alpha vectors that are right at every belief, by incremental pruning."""
    return within_limits(problem, "exact", _SOLVERS[problem.criterion.kind])


def try_exact(problem: Problem, clock: Clock) -> Solution | None:
    """A converged solution, or None as soon as it is clear that none will be found in time."""
    solution = _SOLVERS[problem.criterion.kind](problem, Budget(clock, hasty=True))
    return solution if solution is not None and solution.converged else None
