"""`method="exact"`: alpha vectors that are right at every belief."""

from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.exact.budget import Budget, solve_or_fall_back, solve_within
from beliefkit.solvers.pomdp.exact.finite import solve_finite
from beliefkit.solvers.pomdp.exact.infinite import solve_infinite
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution


@solver("exact", "pomdp", ["finite", "discounted", "total"])
def solve_exactly(problem: Problem) -> Solution:
    """Alpha vectors that are right at every belief, by incremental pruning."""
    return solve_or_fall_back(problem, "exact", _solve)


def try_exact(problem: Problem, clock: Clock) -> Solution | None:
    """A converged solution, or None as soon as it is clear that none will be found in time."""
    solution = solve_within(problem, Budget(clock, trial=True), _solve)
    return solution if solution is not None and solution.converged else None


def _solve(problem: Problem, budget: Budget) -> Solution:
    if problem.criterion.horizon is None:
        return solve_infinite(problem, budget)
    return solve_finite(problem, budget)
