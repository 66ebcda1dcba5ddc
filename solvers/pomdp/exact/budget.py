"""The time and memory that an exact method may use, and what it returns when they run out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.dynamics import dynamics_of
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.policy_graph import blind_graph
from beliefkit.solvers.pomdp.solutions import graph_solution
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

MOST_VALUES = 50_000_000  # in any one array, so 400 MB
COMPARISONS_PER_SECOND = 2e9  # of one vector with another; more than pruning ever achieves


@dataclass(eq=False)
class Budget:
    """A hasty budget gives up once the work so far shows that the rest cannot fit."""

    clock: Clock
    hasty: bool
    _laps: list[tuple[int, float]] = field(default_factory=list)  # depth, seconds to get there

    def room(self, width: int) -> int:
        """How many plans of that many numbers one backup may consider."""
        limit = MOST_VALUES / width
        if self.hasty:
            limit = min(limit, math.sqrt(COMPARISONS_PER_SECOND * self.clock.remaining()))
        return int(limit)

    def allows(self, depth: int, goal: int) -> bool:
        """Whether to go on towards `goal` steps, having solved `depth` of them."""
        if not self.hasty or depth >= goal:
            return not self.clock.expired()
        now, left = self.clock.elapsed(), self.clock.remaining()
        if not self._laps or depth <= self._laps[-1][0]:
            self._laps = [(depth, now)]  # the first lap may have included compilation
            return left > 0
        began = self._laps[0][1]
        earlier = self._laps[max(len(self._laps) * 3 // 4, 1) - 1 :][0]
        self._laps.append((depth, now))
        spent, before = now - began, earlier[1] - began
        if before <= 0 or spent < left / 50:
            return left > 0
        # A power law flatters work that grows exponentially, so it errs towards going on.
        power = math.log(spent / before) / math.log(depth / earlier[0])
        return left > 0 and power * math.log(goal / depth) < math.log1p(2 * left / spent)


def within_limits(
    problem: Problem, method: str, attempt: Callable[[Problem, Budget], Solution | None]
) -> Solution:
    """The attempt's answer, or else the blind policy under the fast informed bound."""
    seconds = problem.clock.remaining()
    share = problem.clock.share(max(0.92 * seconds, seconds - 1))  # leaving time to fall back
    if (solution := attempt(problem, Budget(share, hasty=False))) is not None:
        return solution
    dynamics = dynamics_of(problem)
    half = replace(problem, clock=problem.clock.share(problem.clock.remaining() / 2))
    blind = blind_graph(half, dynamics)
    return graph_solution(problem, method, blind, fast_informed_values(problem, dynamics))
