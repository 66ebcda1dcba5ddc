"""Methods that give quick bounds, and do not try to close the gap."""

from beliefkit.framework.criterion import CriterionKind
from beliefkit.solvers.pomdp.answers import answer
from beliefkit.solvers.pomdp.controller import blind_controller
from beliefkit.solvers.pomdp.dynamics import dynamics_of
from beliefkit.solvers.pomdp.informed import fully_observed_values
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

CRITERIA: tuple[CriterionKind, ...] = ("finite", "discounted", "total")


@solver("blind", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE, converges=False)
def blind(problem: Problem) -> Solution:
    """The best single action to repeat whatever is observed, below the QMDP bound."""
    dynamics = dynamics_of(problem)
    upper = fully_observed_values(problem, dynamics)
    return answer(problem, "blind", blind_controller(problem, dynamics), upper)
