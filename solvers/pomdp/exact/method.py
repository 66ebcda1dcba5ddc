"""`method="exact"`: alpha vectors that are right at every belief."""

from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.exact.budget import Budget, within_limits
from beliefkit.solvers.pomdp.exact.endless import solve_endless
from beliefkit.solvers.pomdp.exact.finite import solve_finite
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution


@solver("exact", "pomdp", ["finite", "discounted", "total"])
def solve_exactly(problem: Problem) -> Solution:
    """Alpha vectors that are right at every belief, by incremental pruning."""
    return within_limits(problem, "exact", _attempt)


def try_exact(problem: Problem, clock: Clock) -> Solution | None:
    """A converged solution, or None as soon as it is clear that none will be found in time."""
    solution = _attempt(problem, Budget(clock, hasty=True))
    return solution if solution is not None and solution.converged else None


def _attempt(problem: Problem, budget: Budget) -> Solution | None:
    return (solve_endless if problem.criterion.horizon is None else solve_finite)(problem, budget)
