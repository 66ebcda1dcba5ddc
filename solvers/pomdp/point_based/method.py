"""`method="point-based"`: from a problem to a search, and from its bounds to a solution."""

from dataclasses import replace

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.criterion import Criterion
from beliefkit.solvers.pomdp.dynamics import dynamics_of
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.point_based.long_horizon import Truncation, find_truncation
from beliefkit.solvers.pomdp.point_based.lower.incumbent import most_policy_nodes
from beliefkit.solvers.pomdp.point_based.search import Search
from beliefkit.solvers.pomdp.policy_graph import PolicyGraph, blind_graph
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

NAME = "point-based"
TRUNCATION_ERROR = 0.02  # of the tolerance


@solver(NAME, "pomdp", CRITERIA, relative_tolerance=APPROXIMATE)
def point_based(problem: Problem) -> Solution:
    """Anytime bounds from the start belief, beginning with the blind and fast informed ones."""
    dynamics = dynamics_of(problem)
    work = reserving_time(problem, dynamics, BOUNDS_LAYOUT)
    blind = blind_graph(work, dynamics)
    informed = fast_informed_values(work, dynamics, rough=True)
    error = TRUNCATION_ERROR * problem.accepted_gap(0, 0)
    truncation = find_truncation(dynamics, error, most_policy_nodes(dynamics, work.clock))
    if truncation is not None and not work.clock.expired():
        return _without_horizon(problem, work, truncation, blind, informed)
    work = reserving_time(problem, dynamics, SEARCH_LAYOUT)
    if work.clock.expired() or informed.max() == np.inf:
        return graph_solution(problem, NAME, blind, informed)
    search = Search(work, dynamics, blind, informed)
    search.run(work)
    upper, graph = search.upper, search.lower.incumbent.policy_graph()
    corner_values, beliefs, values = upper.export()
    return graph_solution(problem, NAME, graph, corner_values, (beliefs, values), upper.at_start)


def _without_horizon(
    problem: Problem, work: Problem, truncation: Truncation, blind: PolicyGraph, informed: Floats
) -> Solution:
    """The belief points bound the first stage. The others keep the informed bound."""
    endless = replace(work, criterion=Criterion(None, truncation.discount))
    dynamics, error = dynamics_of(endless), truncation.error
    first_bound = fast_informed_values(endless, dynamics, rough=True)
    search = Search(endless, dynamics, blind_graph(endless, dynamics), first_bound)
    search.lower.incumbent.most_nodes /= truncation.stages
    search.run(work, error)
    upper = search.upper
    graph = truncation.unroll(search.lower.incumbent.policy_graph(), blind, dynamics.actions)
    corner_values, beliefs, values = upper.export()
    informed[: upper.corners], points = corner_values + error, (beliefs, values + error)
    return graph_solution(problem, NAME, graph, informed, points, upper.at_start + error)
