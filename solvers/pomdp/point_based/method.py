"""`method="point-based"`: rounds that raise the lower bound and lower the upper one together."""

import math
from itertools import count

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import in_parallel
from beliefkit.solvers.pomdp.answers import CRITERIA, answer
from beliefkit.solvers.pomdp.dynamics import Dynamics, dynamics_of, foresight, stacked
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.point_based.lower import LowerBound
from beliefkit.solvers.pomdp.point_based.points import Points
from beliefkit.solvers.pomdp.point_based.trials import MIXED_GUIDES, explore
from beliefkit.solvers.pomdp.point_based.upper import (
    P,
    expected_visits,
    largest,
    refine,
    solve_relaxation,
)
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

MOST_IDLE_ROUNDS = 8


@solver("point-based", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE)
def point_based(problem: Problem) -> Solution:
    """Stops when the bounds meet, when time is up, or when rounds no longer change anything."""
    dynamics = dynamics_of(problem)
    informed = fast_informed_values(problem, dynamics, coarseness=1e-3)
    lower = LowerBound(problem, dynamics)
    if problem.clock.expired() or informed.max() == np.inf:
        return answer(problem, "point-based", lower.policy_graph(), informed)
    search = _Search(dynamics, np.where(informed > -np.inf, informed, lower.endless), lower)
    idle = 0
    for number in count():
        if problem.report(lower.plan.value, search.upper) or idle == MOST_IDLE_ROUNDS:
            break
        before = search.progress()
        search.round(number)
        idle = idle + 1 if search.progress() == before else 0
    points = search.points
    others = np.arange(points.corners, points.corners + len(points), dtype=np.int32)
    corner_values, values = np.split(points.values.items, [points.corners])
    known = (points.beliefs(others), values)
    return answer(problem, "point-based", lower.policy_graph(), corner_values, known, search.upper)


class _Search:
    """Rounds are sized by counts and never by the clock, so a run can be repeated exactly."""

    def __init__(self, dynamics: Dynamics, informed: Floats, lower: LowerBound) -> None:
        self.dynamics, self.informed, self.lower = dynamics, informed, lower
        self.points = Points(dynamics, lower.cells, lower.start, informed, lower.clock)
        self.random = np.random.default_rng(0)
        self.spread = float(np.ptp(informed))

    @property
    def upper(self) -> float:
        return float(self.points.values.items[self.points.root].max())

    def progress(self) -> tuple[float, ...]:
        return self.lower.plan.value, self.upper, len(self.points.chance.items), self.lower.made

    def round(self, number: int) -> None:
        points, shelf, steps = self.points, self.lower.shelf, foresight(self.dynamics)
        budget = int(P("B0", 8) + P("BN", 2.0) * number + P("BP", 0.06) * len(points))
        gap = self.lower.gap_to(self.upper)
        negligible = P("NEG", 0.01) * gap / max(self.spread, gap) / math.sqrt(steps)
        negligible = max(min(negligible, 1e-3), 1e-30)
        visits = expected_visits(points)
        frequent = largest(
            visits.reshape(-1, points.actions).sum(axis=1), int(P("PTS", 4.0) * budget)
        )[::-1]
        beliefs, promise = points.beliefs(frequent), points.values.items[frequent]

        def raise_lower() -> None:
            guides = np.roll(MIXED_GUIDES, -number, axis=0)
            met = explore(
                self.lower,
                self.informed,
                guides,
                int(P("STEPS", 4.0) * budget),
                gap,
                negligible,
                self.random,
            )
            hopes = np.vstack([met.matrix(len(self.informed)) @ self.informed, promise])
            self.lower.improve(stacked([met, beliefs]), hopes, self.upper_before)

        def lower_upper() -> None:
            refine(points, self.lower.shelf if P("SEQ", 0) else shelf, visits, budget, negligible)
            solve_relaxation(points, 0.01 * gap)

        self.upper_before = self.upper
        in_parallel(lambda side: side(), [raise_lower, lower_upper])
