"""The methods that serve every criterion and take constraints. The others register themselves."""

from beliefkit.framework.criterion import CriterionKind
from beliefkit.solvers.mdp import average, discounted, finite, lp, total
from beliefkit.solvers.mdp.constrained.column_generation import solve_constrained
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import Solver, solver
from beliefkit.solvers.solution import Solution

FASTEST: dict[CriterionKind, Solver] = {
    "finite": finite.backward_induction,
    "discounted": discounted.adaptive,
    "average": average.adaptive,
    "total": total.modified_policy_iteration,
}
LINEAR_PROGRAMMES: dict[CriterionKind, Solver] = {
    "finite": lp.solve_finite,
    "discounted": lp.solve_discounted,
    "average": lp.solve_average,
    "total": lp.solve_total,
}


@solver("auto", "mdp", FASTEST, takes_constraints=True)
def auto(problem: Problem) -> Solution:
    fastest = FASTEST[problem.criterion.kind]
    return solve_constrained(problem, fastest) if problem.constraints else fastest(problem)


@solver("lp", "mdp", LINEAR_PROGRAMMES, takes_constraints=True)
def linear_programme(problem: Problem) -> Solution:
    if problem.constraints:
        return auto(problem)
    return LINEAR_PROGRAMMES[problem.criterion.kind](problem)
