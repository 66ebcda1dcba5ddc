"""The best lower and upper bounds found so far on a problem without a horizon."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, starts
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.solvers.bounds import Envelope, EnvelopeBounds
from beliefkit.solvers.pomdp.cells import whole_layers
from beliefkit.solvers.pomdp.dynamics import dynamics_of
from beliefkit.solvers.pomdp.exact.backup import Backup, finest_tolerance
from beliefkit.solvers.pomdp.exact.budget import Budget
from beliefkit.solvers.pomdp.exact.matching import match
from beliefkit.solvers.pomdp.exact.pruning.pruner import Pruner
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.policy_graph import PolicyGraph, blind_graph, evaluate_graph
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

UNDISCOUNTED_STEPS = 100  # a guess at the length of a run


class UpperBound(NamedTuple):
    """The optimum is nowhere above the envelope plus the slack."""

    vectors: Floats  # [vector, state]
    slack: float


class Bracket:
    """The best policy graph and the best upper bound so far, judged at the start belief."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem, self.budget, self.pruner = problem, budget, Pruner(budget)
        self._dynamics = dynamics_of(problem)
        self.upper = UpperBound(self._first_upper_vectors(), 0.0)
        self.graph = blind_graph(replace(problem, clock=budget.clock), self._dynamics)
        self.closed = False  # whether the two meet at every belief

    def at_start(self, vectors: Floats) -> float:
        start = self.problem.model.start
        held = start > 0  # a vector may be infinite elsewhere
        return float((vectors[:, held] @ start[held]).max())

    def target_gap(self, value: float) -> float:
        """The gap to reach at every belief, if the start is worth about `value`."""
        problem, discount = self.problem, self.problem.criterion.discount
        gap = problem.accepted_gap(value, value)
        if problem.tolerance is None:  # other beliefs may be worth much less than the start
            steps = 1 / (1 - discount) if discount < 1 else UNDISCOUNTED_STEPS
            gap = min(gap, problem.relative_tolerance * problem.typical_reward * steps)
        return max(gap, 16 * finest_tolerance(problem))

    def close_graph(
        self, backup: Backup, old: Floats, witnesses: Floats, gap: float
    ) -> PolicyGraph:
        """The backup's plans as an evaluated graph: each edge to one of the `old` vectors that were
        backed up goes instead to the new vector that best stands in for it."""
        matches, _ = match(old, backup.vectors, self.budget, witnesses)
        cell = np.zeros_like(backup.action)
        graph = PolicyGraph(cell, backup.action, matches[backup.successor], backup.vectors)
        cells, clock = whole_layers(self._dynamics), self.budget.clock
        return graph._replace(vectors=evaluate_graph(self._dynamics, cells, graph, gap / 64, clock))

    def update(self, graph: PolicyGraph, upper: UpperBound, gap: float) -> None:
        """Keep whichever are better; but bounds that meet at every belief are best of all."""
        if self._meet(graph, upper, gap):
            self.graph, self.upper, self.closed = graph, upper, True
        elif self._meet(self.graph, upper, gap):
            self.upper, self.closed = upper, True
        else:
            self.graph = max(graph, self.graph, key=self._lower_at_start)
            self.upper = min(upper, self.upper, key=self._upper_at_start)
        self.problem.report(self._lower_at_start(self.graph), self._upper_at_start(self.upper))

    def solution(self) -> Solution:
        problem, graph = self.problem, self.graph
        lower = Envelope(starts([len(graph.vectors)]), graph.vectors)
        upper = Envelope(starts([len(self.upper.vectors)]), self.upper.vectors)
        policy = GraphPolicy(
            problem.model,
            problem.criterion,
            lower.first,
            graph.vectors,
            graph.action,
            graph.successor,
        )
        bounds = EnvelopeBounds(lower, upper, np.array([self.upper.slack]))
        return problem.solution("exact", policy, bounds)

    def _first_upper_vectors(self) -> Floats:
        problem, clock = self.problem, self.budget.clock
        if self.budget.trial and problem.criterion.kind == "discounted":
            # Only bounds that meet are of use, and those come from the backups.
            return np.full((1, len(problem.model.states)), np.inf)
        brief = replace(problem, clock=clock.share(clock.remaining() / 2))
        return fast_informed_values(brief, self._dynamics).T.copy()

    def _lower_at_start(self, graph: PolicyGraph) -> float:
        return self.at_start(graph.vectors)

    def _upper_at_start(self, upper: UpperBound) -> float:
        return self.at_start(upper.vectors) + upper.slack

    def _meet(self, graph: PolicyGraph, upper: UpperBound, gap: float) -> bool:
        """Whether they are within the gap at every belief. The start is the cheap one to check."""
        room, lower = gap - upper.slack, finite_vectors(graph.vectors)
        meet_at_start = self._upper_at_start(upper) - self._lower_at_start(graph) <= gap
        if not (meet_at_start and room > 0 and len(lower)):
            return False
        return self.pruner.excess(upper.vectors, lower, room) <= room


def finite_vectors(vectors: Floats) -> Floats:
    """Leave out the nodes from which a total reward may never be complete."""
    return vectors[np.isfinite(vectors).all(axis=1)]
