"""`method="point-based"`: rounds that raise the lower bound and lower the upper one together."""

import math
from dataclasses import replace
from itertools import count

import numpy as np

from beliefkit.framework.arrays import Floats, Rows
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.kernels import in_parallel
from beliefkit.solvers.pomdp.answers import CRITERIA, answer
from beliefkit.solvers.pomdp.controller import blind_controller
from beliefkit.solvers.pomdp.dynamics import Dynamics, dynamics_of, foresight
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.point_based.lower import LowerBound
from beliefkit.solvers.pomdp.point_based.points import Points
from beliefkit.solvers.pomdp.point_based.trials import MIXED_GUIDES, explore, rehearse
from beliefkit.solvers.pomdp.point_based.upper import (
    expand_corners,
    expected_visits,
    largest,
    refine,
    solve_relaxation,
)
from beliefkit.solvers.problem import APPROXIMATE, Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

MOST_IDLE_ROUNDS = 8
SHORT_SIGHT = 100  # steps
MOST_POINTS_A_ROUND = 4000


@solver("point-based", "pomdp", CRITERIA, relative_tolerance=APPROXIMATE)
def point_based(problem: Problem) -> Solution:
    """Stops when the bounds meet, when time is up, or when rounds no longer change anything."""
    dynamics = dynamics_of(problem)
    blind = blind_controller(problem, dynamics)
    informed = fast_informed_values(problem, dynamics, rough=True)
    if problem.clock.expired() or informed.max() == np.inf:
        return answer(problem, "point-based", blind, informed)
    lower = LowerBound(problem, dynamics, blind)
    if problem.criterion.kind == "discounted" and foresight(dynamics) > 2 * SHORT_SIGHT:
        lower.take_over(_short_sighted(problem, dynamics), float(informed.max()))
    search = _Search(dynamics, np.where(informed > -np.inf, informed, lower.endless), lower)
    idle = 0
    for number in count():
        if _is_done(problem, lower.plan.value, search.upper, number) or idle == MOST_IDLE_ROUNDS:
            break
        before = search.progress()
        search.round(number)
        idle = idle + 1 if search.progress() == before else 0
    points = search.points
    others = np.arange(points.corners, points.corners + len(points), dtype=np.int32)
    corner_values, values = np.split(points.values.items, [points.corners])
    known = (points.beliefs(others), values)
    return answer(problem, "point-based", lower.policy_graph(), corner_values, known, search.upper)


def _short_sighted(problem: Problem, dynamics: Dynamics) -> LowerBound:
    """A first policy, found under a stronger discount.

    With a discount very near 1, thousands of backups in a row only raise the general level. Until
    they have, the newest node is the best at every belief, and the graph will not close well.
    """
    discount = 1 - 1 / SHORT_SIGHT
    problem = replace(problem, criterion=Criterion(None, discount), tolerance=None, history=[])
    dynamics = dynamics._replace(discount=discount)
    lower = LowerBound(problem, dynamics, blind_controller(problem, dynamics))
    rehearse(problem, lower, fast_informed_values(problem, dynamics, rough=True), rounds=4)
    return lower


def _is_done(problem: Problem, lower: float, upper: float, rounds: int) -> bool:
    """A value too near 0 for a relative tolerance still gets a few rounds to show its size."""
    if not problem.report(lower, upper):
        return False
    vague = upper - lower > problem.relative_tolerance * max(abs(lower), abs(upper))
    return not vague or rounds >= 4 or problem.tolerance is not None or problem.clock.expired()


class _Search:
    """Rounds are sized by counts and never by the clock, so a run can be repeated exactly."""

    def __init__(self, dynamics: Dynamics, informed: Floats, lower: LowerBound) -> None:
        self.dynamics, self.informed, self.lower = dynamics, informed, lower
        self.points = Points(dynamics, lower.cells, lower.start, informed, lower.clock)
        expand_corners(self.points, lower.shelf)
        self.random = np.random.default_rng(0)
        self.spread = float(np.ptp(informed))

    @property
    def upper(self) -> float:
        return float(self.points.values.items[self.points.root].max())

    def progress(self) -> tuple[float, ...]:
        return self.lower.plan.value, self.upper, len(self.points.chance.items), self.lower.made

    def round(self, number: int) -> None:
        """Each side works from what the other knew before the round, so they can run at once."""
        points, lower, upper = self.points, self.lower, self.upper
        budget = 8 + len(self.dynamics.following) + 2 * number + len(points) // 16
        budget = min(budget, MOST_POINTS_A_ROUND, lower.most_beliefs)
        shelf, gap = lower.shelf, lower.gap_to(upper)
        negligible = 0.05 * gap / max(self.spread, gap) / math.sqrt(foresight(self.dynamics))
        negligible = max(min(negligible, 1e-3), 1e-30)
        visits = expected_visits(points)
        often = visits.reshape(-1, points.actions).sum(axis=1)
        frequent = largest(often, min(4 * budget, lower.most_beliefs))[::-1]
        beliefs, promise = points.beliefs(frequent), points.values.items[frequent]

        def raise_lower() -> None:
            guides = np.roll(MIXED_GUIDES, -number, axis=0)
            met = explore(lower, self.informed, guides, 4 * budget, gap, negligible, self.random)
            hopes = met.matrix(points.corners) @ self.informed
            lower.improve(Rows.stacked([met, beliefs]), np.vstack([hopes, promise]), upper)

        def lower_upper() -> None:
            refine(points, shelf, visits, budget, negligible)
            solve_relaxation(points, 0.01 * gap)

        if not lower.clock.expired():
            in_parallel(lambda side: side(), [raise_lower, lower_upper])
