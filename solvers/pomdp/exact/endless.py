"""Exact alpha vectors without a horizon.

After each backup its plans are closed into a graph, by sending each edge to the new vector that
stands in for its old target. What that graph earns is the lower bound.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, starts
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.solvers.bounds import Envelope, EnvelopeBounds
from beliefkit.solvers.pomdp.cells import whole_layers
from beliefkit.solvers.pomdp.dynamics import dynamics_of
from beliefkit.solvers.pomdp.exact.backup import Layer, backup, finest_tolerance
from beliefkit.solvers.pomdp.exact.budget import Budget
from beliefkit.solvers.pomdp.exact.escape import Escape, find_escape
from beliefkit.solvers.pomdp.exact.matching import closest
from beliefkit.solvers.pomdp.exact.pruning import excess, prune
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.policy_graph import PolicyGraph, blind_graph, evaluate_graph
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

WITNESS_FOCUS = 1e3
COARSENESS = 30  # the last backup's rise, over the tolerance of the next
PATIENCE = 50  # backups without progress, beyond one for each state


def solve_endless(problem: Problem, budget: Budget) -> Solution | None:
    """The best bounds found; under a hasty budget, only if they meet at every belief."""
    bracket = Bracket(problem, budget)
    escape = find_escape(problem, budget.clock) if problem.criterion.kind == "total" else None
    if problem.criterion.kind == "total" and escape is None:
        _descend(bracket)
    if not bracket.closed:
        _climb(bracket, escape)
    return bracket.solution() if bracket.closed or not budget.hasty else None


class Ceiling(NamedTuple):
    """The optimum is nowhere above the envelope plus the slack."""

    vectors: Floats  # [vector, state]
    slack: float


class Bracket:
    """The best graph and the best ceiling so far, judged at the start belief."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem, self.budget, self.dynamics = problem, budget, dynamics_of(problem)
        brief = replace(problem, clock=budget.clock.share(budget.clock.remaining() / 2))
        self.ceiling = Ceiling(fast_informed_values(brief, self.dynamics).T.copy(), 0.0)
        self.graph = blind_graph(replace(problem, clock=budget.clock), self.dynamics)
        self.closed = False  # whether the two meet at every belief

    def at_start(self, vectors: Floats, slack: float = 0.0) -> float:
        held = self.problem.model.start > 0
        return float((vectors[:, held] @ self.problem.model.start[held]).max()) + slack

    def bounds(self) -> tuple[float, float]:
        return self.at_start(self.graph.vectors), self.at_start(*self.ceiling)

    def target(self, value: float) -> float:
        """The gap to reach at every belief, if the start is worth about `value`."""
        problem, discount = self.problem, self.problem.criterion.discount
        gap, steps = problem.accepted_gap(value, value), 1 / (1 - discount) if discount < 1 else 100
        if problem.tolerance is None:  # other beliefs may be worth much less than the start
            gap = min(gap, problem.relative_tolerance * problem.typical_reward * steps)
        return max(gap, 16 * finest_tolerance(problem))

    def graph_of(self, layer: Layer, old: Floats, witnesses: Floats, gap: float) -> PolicyGraph:
        heirs = closest(old, layer.vectors, witnesses, WITNESS_FOCUS, self.budget.clock.alarm())[0]
        cells, edges = np.zeros_like(layer.action), heirs[layer.successor]
        graph = PolicyGraph(cells, layer.action, edges, layer.vectors)
        whole, clock = whole_layers(self.dynamics), self.budget.clock
        return graph._replace(vectors=evaluate_graph(self.dynamics, whole, graph, gap / 64, clock))

    def offer(self, graph: PolicyGraph, ceiling: Ceiling, gap: float) -> None:
        """Keep whichever is better, or a graph and this ceiling if they meet at every belief."""
        met = next((g for g in (graph, self.graph) if self._meet(g, ceiling, gap)), None)
        self.closed, (best_lower, best_upper) = met is not None, self.bounds()
        if met is not None:
            self.graph = met
        elif self.at_start(graph.vectors) >= best_lower:
            self.graph = graph
        if self.closed or self.at_start(*ceiling) <= best_upper:
            self.ceiling = ceiling
        self.problem.report(*self.bounds())

    def _meet(self, graph: PolicyGraph, ceiling: Ceiling, gap: float) -> bool:
        room, rivals = gap - ceiling.slack, _finite(graph.vectors)
        near = self.at_start(*ceiling) - self.at_start(graph.vectors) <= gap
        if not (near and room > 0 and len(rivals)):
            return False
        return excess(ceiling.vectors, rivals, room, self.budget.clock.alarm()) <= room

    def solution(self) -> Solution:
        problem, graph, ceiling = self.problem, self.graph, self.ceiling
        lower = Envelope(starts([len(graph.vectors)]), graph.vectors)
        upper = Envelope(starts([len(ceiling.vectors)]), ceiling.vectors)
        parts = (lower.first, graph.vectors, graph.action, graph.successor)
        policy = GraphPolicy(problem.model, problem.criterion, *parts)
        bounds = EnvelopeBounds(lower, upper, np.array([ceiling.slack]))
        return problem.solution("exact", policy, bounds)


def _climb(bracket: Bracket, escape: Escape | None) -> None:
    """Policy iteration: each backup starts from the last one and from what its graph earns.

    Pruning is coarse while the values are still far from settled, which keeps the sets small.
    """
    problem, budget, alarm = bracket.problem, bracket.budget, bracket.budget.clock.alarm()
    candidates, patience = _finite(bracket.graph.vectors), PATIENCE + bracket.dynamics.states
    if not len(candidates):
        candidates = np.zeros((1, bracket.dynamics.states))
    least, done, improved, care = np.inf, 0, 0, 1 / 8
    while done < improved + patience and budget.allows(done, 2 * done + 5):
        gap = bracket.target(value := bracket.at_start(candidates))
        damping = 1 - problem.criterion.discount  # a backup's rise, over the error that it implies
        if escape is not None:
            damping = escape.margin / (
                escape.margin + abs(bracket.at_start(escape.values[None]) - value)
            )
        fine = max(care * gap * damping, finest_tolerance(problem))
        tolerance = max(fine, least / COARSENESS) if done else fine
        kept, witnesses, _ = prune(candidates.T.copy(), tolerance / 2, alarm)
        vectors = candidates[kept]
        if alarm[0] or (layer := backup(problem, 0, vectors, tolerance, budget)) is None:
            return
        rise = excess(layer.vectors, vectors, tolerance, alarm) + layer.loss
        graph = bracket.graph_of(layer, vectors, witnesses, gap)
        bracket.offer(graph, _ceiling(bracket, vectors, layer, rise, escape), gap)
        if bracket.closed:
            return
        if rise < gap * damping / 2:
            care /= 2  # the values are there, but the graph that follows them is too rough
        if rise < least:
            least, improved = rise, done
        candidates, done = np.concatenate([_finite(graph.vectors), layer.vectors]), done + 1


def _ceiling(
    bracket: Bracket, vectors: Floats, layer: Layer, rise: float, escape: Escape | None
) -> Ceiling:
    """What follows from the backup of `vectors` raising no belief by more than `rise`."""
    discount, rounding = bracket.problem.criterion.discount, finest_tolerance(bracket.problem)
    if discount < 1 and rise < np.inf:
        return Ceiling(layer.vectors, layer.loss + discount * rise / (1 - discount))
    if escape is not None:
        return Ceiling(escape.ceiling(vectors, rise), 0.0)
    # Values that a backup does not raise bound the total, if stopping for good is never better.
    alarm = bracket.budget.clock.alarm()
    if rise <= rounding and excess(0 * vectors[:1], vectors, rounding, alarm) <= rounding:
        return Ceiling(vectors, 0.0)
    return bracket.ceiling


def _descend(bracket: Bracket) -> None:
    """Value iteration from a ceiling, so that every iterate is one, until it stops falling."""
    problem, budget, alarm = bracket.problem, bracket.budget, bracket.budget.clock.alarm()
    vectors, finest = bracket.ceiling.vectors, finest_tolerance(problem)
    if not np.isfinite(vectors).all():
        return
    kept, witnesses, slack = prune(vectors.T.copy(), finest, alarm)
    vectors, patience = vectors[kept], PATIENCE + bracket.dynamics.states
    least, done, improved = np.inf, 0, 0
    while not alarm[0] and done < improved + patience and budget.allows(done, 2 * done + 20):
        gap = bracket.target(bracket.at_start(vectors))
        tolerance = max(gap / 8 / (done + 8) ** 1.5, finest)  # the losses add up to gap / 10
        if (layer := backup(problem, 0, vectors, tolerance, budget)) is None:
            return
        slack += layer.loss
        graph = bracket.graph_of(layer, vectors, witnesses, gap)
        bracket.offer(graph, Ceiling(layer.vectors, slack), gap)
        if (
            bracket.closed
            or (fall := excess(vectors, layer.vectors, tolerance, alarm)) <= tolerance
        ):
            return
        if fall < 0.99 * least:
            least, improved = fall, done
        vectors, witnesses, done = layer.vectors, layer.witnesses, done + 1


def _finite(vectors: Floats) -> Floats:
    """Leave out the nodes from which a total reward may never be complete."""
    return vectors[np.isfinite(vectors).all(axis=1)]
