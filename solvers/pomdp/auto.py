"""`method="auto"`: an exact answer if one comes quickly, and point-based bounds otherwise."""

from collections.abc import Callable
from dataclasses import replace

from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.exact.method import try_exact
from beliefkit.solvers.pomdp.exact.search.method import try_search
from beliefkit.solvers.pomdp.point_based.method import point_based
from beliefkit.solvers.pomdp.solutions import CRITERIA
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

MOST_STATES_FOR_EXACT = 16
EXACT_SECONDS, SEARCH_SECONDS = 1.0, 4.0


@solver("auto", "pomdp", CRITERIA)
def auto(problem: Problem) -> Solution:
    """Alpha vectors come first, since they are right at every belief and not just the start."""
    solution = None
    if len(problem.model.states) <= MOST_STATES_FOR_EXACT:
        solution = _try_briefly(try_exact, problem, EXACT_SECONDS)
    if solution is None and problem.criterion.kind == "finite":
        solution = _try_briefly(try_search, problem, SEARCH_SECONDS)
    return solution or point_based(replace(problem, relative_tolerance=APPROXIMATE))


def _try_briefly(
    attempt: Callable[[Problem, Clock], Solution | None], problem: Problem, seconds: float
) -> Solution | None:
    if problem.clock.expired():
        return None
    share = problem.clock.share(min(seconds, problem.clock.remaining() / 4))
    solution = attempt(problem, share)
    share.stop()
    if solution is None:
        problem.history.clear()  # the next method's bounds start wider
    return solution
