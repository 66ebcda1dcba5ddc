"""The methods that `solve` offers for MDPs, and what each does under each criterion."""

from functools import partial

from beliefkit.framework.criterion import CriterionKind
from beliefkit.solvers.mdp import lp
from beliefkit.solvers.mdp.average import Search, solve_average
from beliefkit.solvers.mdp.constrained import solve_constrained
from beliefkit.solvers.mdp.discounted import (
    Adaptive,
    by_backup,
    by_evaluation,
    by_sweeps,
    solve_discounted,
)
from beliefkit.solvers.mdp.finite import backward_induction, certified
from beliefkit.solvers.mdp.improvement import look_ahead
from beliefkit.solvers.mdp.total import settle, solve_total
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

ENDLESS: list[CriterionKind] = ["discounted", "average", "total"]
CONSTRAINABLE: list[CriterionKind] = ["finite", "discounted", "average"]

solver("backward-induction", "mdp", ["finite"])(backward_induction)


@solver("auto", "mdp", CONSTRAINABLE, takes_constraints=True)
@solver("auto", "mdp", ["total"])
def auto(problem: Problem) -> Solution:
    if problem.constraints:
        return solve_constrained(problem, auto)
    match problem.criterion.kind:
        case "finite":
            return backward_induction(problem)
        case "discounted":
            found = solve_discounted(problem, Adaptive())
        case "average":
            found = solve_average(problem, Search.adaptively)
        case "total":
            found = solve_total(problem, look_ahead)
    return found.solution("modified-policy-iteration")


@solver("value-iteration", "mdp", ["finite", *ENDLESS])
def value_iteration(problem: Problem) -> Solution:
    match problem.criterion.kind:
        case "finite":
            return backward_induction(problem, "value-iteration")
        case "discounted":
            found = solve_discounted(problem, by_backup)
        case "average":
            found = solve_average(problem, partial(Search.by_sweeps, policy_sweeps=0))
        case "total":
            found = solve_total(problem, settle)
    return found.solution("value-iteration")


@solver("policy-iteration", "mdp", ENDLESS)
def policy_iteration(problem: Problem) -> Solution:
    match problem.criterion.kind:
        case "discounted":
            found = solve_discounted(problem, by_evaluation)
        case "average":
            found = solve_average(problem, Search.from_policy)
        case _:
            found = solve_total(problem)
    return found.solution("policy-iteration")


@solver("modified-policy-iteration", "mdp", ENDLESS)
def modified_policy_iteration(problem: Problem) -> Solution:
    match problem.criterion.kind:
        case "discounted":
            found = solve_discounted(problem, by_sweeps)
        case "average":
            found = solve_average(problem, Search.by_sweeps)
        case _:
            found = solve_total(problem, look_ahead)
    return found.solution("modified-policy-iteration")


@solver("lp", "mdp", CONSTRAINABLE, takes_constraints=True)
@solver("lp", "mdp", ["total"])
def linear_programme(problem: Problem) -> Solution:
    if problem.constraints:
        return solve_constrained(problem, auto)
    lp.require_small(problem)
    match problem.criterion.kind:
        case "finite":
            pairs = lp.finite_policy(problem)
            return (pairs and certified(problem, pairs)) or backward_induction(problem, "lp")
        case "discounted":
            found = solve_discounted(problem, by_evaluation, lp.discounted_policy(problem))
        case "average":
            found = solve_average(
                problem, lambda search: search.from_policy(lp.average_policy(problem))
            )
        case "total":
            found = solve_total(problem, guess=partial(lp.total_policy, problem))
    return found.solution("lp")
