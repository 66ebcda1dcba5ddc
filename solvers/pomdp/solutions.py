"""From a policy graph and upper bounds at some beliefs to a `Solution`."""

from dataclasses import dataclass, replace

import numpy as np

from beliefkit.framework.arrays import Floats, Rows, starts
from beliefkit.framework.criterion import CriterionKind
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.solvers.bounds import Envelope
from beliefkit.solvers.pomdp.dynamics import Dynamics
from beliefkit.solvers.pomdp.policy_graph import PolicyGraph
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

CRITERIA: tuple[CriterionKind, ...] = ("finite", "discounted", "total")
# Seconds for each place and action that it takes to lay out arrays: those of the blind and informed
# bounds, and those of a point-based search.
BOUNDS_LAYOUT, SEARCH_LAYOUT = 2e-8, 2.5e-7
EDGE_COST = 0.2  # of laying out an edge of the blind graph, beside one such value


@dataclass(frozen=True, eq=False, repr=False)
class PointBounds:
    """Alpha vectors below. Above, bounds on each action's value at the corners of the simplex and
    at some other beliefs, with sawtooth interpolation between them."""

    lower: Envelope
    corner_values: Floats  # [layer, state, action]
    points: Rows  # [point, layer * states + state]
    point_values: Floats  # [point, action]

    def at(self, belief: Floats, layer: int) -> tuple[float, float]:
        held = np.flatnonzero(belief)
        upper = belief[held] @ self.corner_values[layer, held] - self._sawtooth(belief, layer)
        lower = self.lower.at(belief, layer)
        return lower, max(lower, float(upper.max()))

    def _sawtooth(self, belief: Floats, layer: int) -> Floats | float:
        """[action]: the most that any one point saves over the corners."""
        if not len(self.point_values):
            return 0.0
        corners = self.corner_values.reshape(-1, self.point_values.shape[1])
        by_place = np.zeros(len(corners))
        by_place[layer * len(belief) : (layer + 1) * len(belief)] = belief
        ratios = by_place[self.points.column] / self.points.weight
        share = np.minimum.reduceat(ratios, self.points.first[:-1])
        usable = np.flatnonzero(share)
        gain = self.points.take(usable).matrix(len(corners)) @ corners - self.point_values[usable]
        return np.asarray((share[usable, None] * gain).max(axis=0, initial=0))


def reserving_time(problem: Problem, dynamics: Dynamics, seconds_per_value: float) -> Problem:
    """The same problem, with a clock that stops early enough for work that it cannot interrupt."""
    edges = dynamics.layers * dynamics.actions * dynamics.observations
    seconds = seconds_per_value * (dynamics.reward.size + EDGE_COST * edges)
    if seconds < 0.01:  # not worth another clock and its alarm
        return problem
    return replace(problem, clock=problem.clock.share(problem.clock.remaining() - seconds))


def graph_solution(
    problem: Problem,
    method: str,
    graph: PolicyGraph,
    corner_values: Floats,
    points: tuple[Rows, Floats] | None = None,
    upper: float | None = None,
) -> Solution:
    """`graph` has whole layers for cells, and is ordered by them.

    `corner_values` [place, action] and `points`, a pair of beliefs and their action values, are
    upper bounds. `upper` is one for the start, if it is known to be no worse than theirs.
    """
    model, actions = problem.model, len(problem.model.actions)
    first = starts(np.bincount(graph.cell))
    policy = GraphPolicy(
        model, problem.criterion, first, graph.vectors, graph.action, graph.successor
    )
    beliefs, values = points or (Rows.certain([]), np.zeros((0, actions)))
    corners = corner_values.reshape(-1, len(model.states), actions)
    bounds = PointBounds(Envelope(first, graph.vectors), corners, beliefs, values)
    at_start = None if upper is None else (bounds.lower.at(model.start, 0), upper)
    return problem.solution(method, policy, bounds, at_start=at_start)
