"""`method="auto"`: an exact answer if one comes quickly, and point-based bounds otherwise."""

from collections.abc import Callable
from dataclasses import replace

from numba.core import event

from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.answers import CRITERIA
from beliefkit.solvers.pomdp.exact.method import try_exact
from beliefkit.solvers.pomdp.exact.search import try_search
from beliefkit.solvers.pomdp.point_based.method import point_based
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
        solution = _briefly(try_exact, problem, EXACT_SECONDS)
    if solution is None and problem.criterion.kind == "finite":
        solution = _briefly(try_search, problem, SEARCH_SECONDS)
    return solution or point_based(replace(problem, relative_tolerance=APPROXIMATE))


def _briefly(
    attempt: Callable[[Problem, Clock], Solution | None], problem: Problem, seconds: float
) -> Solution | None:
    """A try that went on compiling does not count, or a first run would pick another method."""
    while not problem.clock.expired():
        reports, compiling = len(problem.history), event.TimingListener()
        share = problem.clock.share(min(seconds, problem.clock.remaining() / 4))
        with event.install_listener("numba:compiler_lock", compiling):
            solution = attempt(problem, share)
        share.stop()
        if solution is not None:
            return solution
        del problem.history[reports:]  # the next method's bounds start wider
        if not compiling.done or compiling.duration < share.elapsed() / 4:
            break
    return None
