"""Methods that give quick bounds, and do not try to close the gap."""

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.pomdp.answers import CRITERIA, answer
from beliefkit.solvers.pomdp.controller import blind_controller
from beliefkit.solvers.pomdp.dynamics import Dynamics, dynamics_of
from beliefkit.solvers.pomdp.informed import fast_informed_values, fully_observed_values
from beliefkit.solvers.pomdp.point_based.lower import LowerBound
from beliefkit.solvers.pomdp.point_based.trials import rehearse
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution


@solver("blind", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def blind(problem: Problem) -> Solution:
    """The best single action to repeat whatever is observed, below the QMDP bound."""
    dynamics = dynamics_of(problem)
    upper = fully_observed_values(problem, dynamics)
    return answer(problem, "blind", blind_controller(problem, dynamics), upper)


@solver("qmdp", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def qmdp(problem: Problem) -> Solution:
    """Act as if the state will be known from the next step on."""
    dynamics = dynamics_of(problem)
    return _greedy(problem, "qmdp", dynamics, fully_observed_values(problem, dynamics))


@solver("fast-informed", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def fast_informed(problem: Problem) -> Solution:
    """Act as if each state will be known one step late."""
    dynamics = dynamics_of(problem)
    return _greedy(problem, "fast-informed", dynamics, fast_informed_values(problem, dynamics))


def _greedy(problem: Problem, method: str, dynamics: Dynamics, values: Floats) -> Solution:
    """Acting greedily on an upper bound promises nothing. So the policy is a graph, with a known
    value, that takes the greedy action at sampled beliefs wherever that beats acting blindly."""
    blind = blind_controller(problem, dynamics)
    if problem.clock.expired():
        return answer(problem, method, blind, values)
    lower = LowerBound(problem, dynamics, blind)
    rehearse(problem, lower, values, rounds=10, greedy=True)
    return answer(problem, method, lower.policy_graph(), values)
