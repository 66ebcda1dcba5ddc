"""Methods that give quick bounds, and do not try to close the gap."""

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.pomdp.dynamics import Dynamics, dynamics_of
from beliefkit.solvers.pomdp.informed import fast_informed_values, qmdp_values
from beliefkit.solvers.pomdp.point_based.lower.bound import LowerBound
from beliefkit.solvers.pomdp.point_based.lower.sampling import imitate_greedy_policy
from beliefkit.solvers.pomdp.policy_graph import blind_graph
from beliefkit.solvers.pomdp.solutions import CRITERIA, graph_solution
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution


@solver("blind", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def blind(problem: Problem) -> Solution:
    """The best single action to repeat whatever is observed, below the QMDP bound."""
    dynamics = dynamics_of(problem)
    upper = qmdp_values(problem, dynamics)
    return graph_solution(problem, "blind", blind_graph(problem, dynamics), upper)


@solver("qmdp", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def qmdp(problem: Problem) -> Solution:
    """Act as if the state will be known from the next step on."""
    dynamics = dynamics_of(problem)
    return _greedy(problem, "qmdp", dynamics, qmdp_values(problem, dynamics))


@solver("fast-informed", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def fast_informed(problem: Problem) -> Solution:
    """Act as if each state will be known one step late."""
    dynamics = dynamics_of(problem)
    return _greedy(problem, "fast-informed", dynamics, fast_informed_values(problem, dynamics))


def _greedy(problem: Problem, method: str, dynamics: Dynamics, values: Floats) -> Solution:
    """Acting greedily on an upper bound promises nothing. So the policy is a graph, with a known
    value, that takes the greedy action at sampled beliefs wherever that beats acting blindly."""
    graph = blind_graph(problem, dynamics)
    if not problem.clock.expired():
        lower = LowerBound(problem, dynamics, graph)
        imitate_greedy_policy(problem, lower, values)
        graph = lower.incumbent.policy_graph()
    return graph_solution(problem, method, graph, values)
