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
from beliefkit.solvers.pomdp.controller import Controller, blind_controller, evaluated
from beliefkit.solvers.pomdp.dynamics import dynamics_of
from beliefkit.solvers.pomdp.exact.backup import Layer, backup, finest_tolerance
from beliefkit.solvers.pomdp.exact.budget import Budget
from beliefkit.solvers.pomdp.exact.matching import closest
from beliefkit.solvers.pomdp.exact.pruning import excess, prune
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

WITNESS_FOCUS = 1e3
PATIENCE = 50  # backups without progress


class Ceiling(NamedTuple):
    """The optimum is nowhere above the envelope plus the slack."""

    vectors: Floats  # [vector, state]
    slack: float


class Progress:
    """The best graph and the best ceiling so far, judged at the start belief."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem, self.budget, self.dynamics = problem, budget, dynamics_of(problem)
        brief = replace(problem, clock=budget.clock.share(budget.clock.remaining() / 2))
        self.ceiling = Ceiling(fast_informed_values(brief, self.dynamics).T.copy(), 0.0)
        self.graph = blind_controller(replace(problem, clock=budget.clock), self.dynamics)
        self.certified = False

    def at_start(self, vectors: Floats) -> float:
        held = self.problem.model.start > 0
        return float((vectors[:, held] @ self.problem.model.start[held]).max())

    def bounds(self) -> tuple[float, float]:
        vectors, slack = self.ceiling
        return self.at_start(self.graph.vectors), self.at_start(vectors) + slack

    def accepted_gap(self, value: float) -> float:
        return self.problem.accepted_gap(value, value)

    def close(self, layer: Layer, old: Floats, witnesses: Floats, accuracy: float) -> Controller:
        heirs = closest(old, layer.vectors, witnesses, WITNESS_FOCUS)[0]
        cells, edges = np.zeros_like(layer.action), heirs[layer.successor]
        graph = Controller(cells, layer.action, edges, layer.vectors)
        whole, clock = whole_layers(self.dynamics), self.budget.clock
        return graph._replace(vectors=evaluated(self.dynamics, whole, graph, accuracy, clock))

    def offer(self, graph: Controller, ceiling: Ceiling, gap: float) -> bool:
        """Keep what is better. Says whether the two are within `gap` at every belief."""
        lower, upper = self.at_start(graph.vectors), self.at_start(ceiling.vectors) + ceiling.slack
        if (
            upper - lower <= min(gap, self.problem.accepted_gap(lower, upper))
            and ceiling.slack < gap
        ):
            finite = graph.vectors[np.isfinite(graph.vectors).all(axis=1)]
            room, alarm = gap - ceiling.slack, self.budget.clock.alarm()
            self.certified = (
                len(finite) > 0 and excess(ceiling.vectors, finite, room, alarm) <= room
            )
        best_lower, best_upper = self.bounds()
        if self.certified or lower >= best_lower:
            self.graph = graph
        if self.certified or upper <= best_upper:
            self.ceiling = ceiling
        self.problem.report(*self.bounds())
        return self.certified

    def solution(self) -> Solution | None:
        if self.budget.hasty and not self.certified:
            return None
        problem, (_, action, successor, vectors) = self.problem, self.graph
        lower = Envelope(starts([len(vectors)]), vectors)
        upper = Envelope(starts([len(self.ceiling.vectors)]), self.ceiling.vectors)
        policy = GraphPolicy(
            problem.model, problem.criterion, lower.first, vectors, action, successor
        )
        return problem.solution(
            "exact", policy, EnvelopeBounds(lower, upper, np.array([self.ceiling.slack]))
        )


def solve_discounted(problem: Problem, budget: Budget) -> Solution | None:
    """Policy iteration from below: each backup starts from the best of all graphs so far.

    If a backup raises no belief by more than r, the optimum is within r γ / (1 - γ) of it.
    """
    progress, discount = Progress(problem, budget), problem.criterion.discount
    finest, alarm = finest_tolerance(problem), budget.clock.alarm()
    candidates, rise, least, stalled, done, care = progress.graph.vectors, np.inf, np.inf, 0, 0, 1.0
    coarsest = problem.relative_tolerance * problem.typical_reward / (1 - discount)
    while stalled < PATIENCE and budget.allows(done, 2 * done + 5):
        gap = progress.accepted_gap(progress.bounds()[0])
        gap = max(min(gap, coarsest) if problem.tolerance is None else gap, finest / (1 - discount))
        tolerance = max(care * gap * (1 - discount) / 8, finest)
        kept, witnesses, _ = prune(candidates.T.copy(), tolerance / 2, alarm)
        vectors = candidates[kept]
        if alarm[0] or (layer := backup(problem, 0, vectors, tolerance, budget)) is None:
            break
        rise = excess(layer.vectors, vectors, tolerance, alarm) + layer.loss
        ceiling = Ceiling(layer.vectors, layer.loss + discount * rise / (1 - discount))
        graph = progress.close(layer, vectors, witnesses, tolerance / (1 - discount) / 8)
        if progress.offer(graph, ceiling, gap):
            break
        if ceiling.slack < gap / 2:
            care /= 2  # the values are there, but the graph that follows them is too rough
        least, stalled = (rise, 0) if rise < least else (least, stalled + 1)
        candidates, done = np.concatenate([graph.vectors, layer.vectors]), done + 1
    return progress.solution()


def solve_total(problem: Problem, budget: Budget) -> Solution | None:
    """Value iteration from above, where every iterate is a ceiling, until a graph meets it."""
    progress, finest = Progress(problem, budget), finest_tolerance(problem)
    if not np.isfinite(progress.ceiling.vectors).all():
        return progress.solution()
    kept, witnesses, slack = prune(progress.ceiling.vectors.T.copy(), finest, budget.clock.alarm())
    vectors, done = progress.ceiling.vectors[kept], 0
    while budget.allows(done, 2 * done + 20):
        gap = max(progress.accepted_gap(progress.at_start(vectors)), 100 * finest)
        tolerance = max(gap / 8 / (done + 8) ** 1.5, finest)  # the losses add up to gap / 10
        if (layer := backup(problem, 0, vectors, tolerance, budget)) is None:
            break
        slack += layer.loss
        graph = progress.close(layer, vectors, witnesses, gap / 16)
        if progress.offer(graph, Ceiling(layer.vectors, slack), gap):
            break
        if excess(vectors, layer.vectors, tolerance, budget.clock.alarm()) <= tolerance:
            break  # it has stopped falling
        vectors, witnesses, done = layer.vectors, layer.witnesses, done + 1
    return progress.solution()
