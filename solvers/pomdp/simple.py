"""Methods that give quick bounds, and do not try to close the gap."""

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.pomdp.answers import CRITERIA, answer
from beliefkit.solvers.pomdp.controller import blind_controller
from beliefkit.solvers.pomdp.dynamics import Dynamics, dynamics_of
from beliefkit.solvers.pomdp.informed import fast_informed_values, fully_observed_values
from beliefkit.solvers.pomdp.point_based.lower import LowerBound
from beliefkit.solvers.pomdp.point_based.trials import GREEDY_GUIDE, explore
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

ROUNDS, BELIEFS_PER_ROUND = 10, 200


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
    lower, random = LowerBound(problem, dynamics), np.random.default_rng(0)
    upper = float((lower.start.matrix(len(values)) @ values).max())
    for _ in range(ROUNDS):
        if problem.report(lower.plan.value, upper):
            break
        gap = lower.gap_to(upper)
        met = explore(lower, values, GREEDY_GUIDE, BELIEFS_PER_ROUND, gap, 0.0, random)
        hopes = met.matrix(len(values)) @ values
        greedy = np.arange(hopes.shape[1]) == hopes.argmax(axis=1)[:, None]
        lower.improve(met, np.where(greedy, hopes, -np.inf), upper)
    return answer(problem, method, lower.policy_graph(), values)
