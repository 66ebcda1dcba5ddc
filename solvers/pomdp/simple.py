"""Methods that give quick bounds, and do not try to close the gap."""

from collections.abc import Callable

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.pomdp.dynamics import Dynamics, dynamics_of
from beliefkit.solvers.pomdp.informed import fast_informed_values, qmdp_values
from beliefkit.solvers.pomdp.point_based.lower.bound import LowerBound
from beliefkit.solvers.pomdp.point_based.lower.sampling import improve_along_runs
from beliefkit.solvers.pomdp.policy_graph import blind_graph
from beliefkit.solvers.pomdp.solutions import (
    BOUNDS_LAYOUT,
    CRITERIA,
    SEARCH_LAYOUT,
    graph_solution,
    reserving_time,
)
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

ROUNDS = (100, 200, 300, 400)  # beliefs in each; they are few, since each has a fixed cost


@solver("blind", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def blind(problem: Problem) -> Solution:
    """The best single action to repeat whatever is observed, below the QMDP bound."""
    dynamics = dynamics_of(problem)
    work = reserving_time(problem, dynamics, BOUNDS_LAYOUT)
    upper = qmdp_values(work, dynamics)
    return graph_solution(problem, "blind", blind_graph(work, dynamics), upper)


@solver("qmdp", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def qmdp(problem: Problem) -> Solution:
    """Act as if the state will be known from the next step on."""
    return _greedy(problem, "qmdp", qmdp_values)


@solver("fast-informed", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def fast_informed(problem: Problem) -> Solution:
    """Act as if each state will be known one step late."""
    return _greedy(problem, "fast-informed", fast_informed_values)


def _greedy(
    problem: Problem, method: str, upper_bound: Callable[[Problem, Dynamics], Floats]
) -> Solution:
    """Acting greedily on an upper bound promises nothing. So the policy is a graph, with a known
    value, that takes the greedy action at sampled beliefs wherever that beats acting blindly."""
    dynamics = dynamics_of(problem)
    work = reserving_time(problem, dynamics, BOUNDS_LAYOUT)
    values, graph = upper_bound(work, dynamics), blind_graph(work, dynamics)
    work = reserving_time(problem, dynamics, SEARCH_LAYOUT)
    if not work.clock.expired():
        lower = LowerBound(work, dynamics, graph)
        improve_along_runs(work, lower, values, ROUNDS, greedy=True)
        graph = lower.incumbent.policy_graph()
    return graph_solution(problem, method, graph, values)
