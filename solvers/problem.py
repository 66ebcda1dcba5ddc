"""What a solver is asked: a model, a criterion, an accuracy and a time to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.policies.states import RandomisedPolicy, StatePolicy
from beliefkit.framework.policies.vectors import VectorPolicy
from beliefkit.framework.tabular import Tabular
from beliefkit.solvers.bounds import Bounds
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.solution import Solution

EXACT = 1e-7
APPROXIMATE = 1e-3


@dataclass(frozen=True)
class AtMost:
    """The expected sum of `cost(state, action)`, summed as the rewards are, is at most `limit`."""

    cost: Callable[..., float]
    limit: float


@dataclass(frozen=True, eq=False)
class Problem:
    """Take the horizon and discount from `criterion`, never from `model`."""

    model: Tabular
    criterion: Criterion
    tolerance: float | None = None  # absolute, if the user gave one
    relative_tolerance: float = EXACT
    constraints: tuple[AtMost, ...] = ()
    clock: Clock = field(default_factory=Clock)
    history: list[tuple[float, float, float]] = field(default_factory=list)
    own_criterion: Criterion | None = None  # only to be passed on to the solution

    def accepted_gap(self, lower: float, upper: float) -> float:
        """The largest `upper - lower` that counts as converged."""
        if self.tolerance is not None:
            return self.tolerance
        if max(abs(lower), abs(upper)) < math.sqrt(self.relative_tolerance) * self.typical_reward:
            return self.relative_tolerance * self.typical_reward
        return self.relative_tolerance * max(lower, -upper, 0.0)

    def report(self, lower: float, upper: float) -> bool:
        """Record true bounds at the start. Says whether to stop: they have met, or time is up."""
        self.history.append((self.clock.elapsed(), lower, upper))
        return upper - lower <= self.accepted_gap(lower, upper) or self.clock.expired()

    def solution(
        self,
        method: str,
        policy: StatePolicy | RandomisedPolicy | VectorPolicy,
        bounds: Bounds,
        *,
        at_start: tuple[float, float] | None = None,
        bias: Floats | None = None,
    ) -> Solution:
        """`at_start` is for bounds at the start that are tighter than `bounds` can tell."""
        lower, upper = map(float, at_start or bounds.at(self.model.start, 0))
        upper = max(lower, upper)  # bounds that have met can cross by a rounding error
        self.report(lower, upper)
        tolerance = self.accepted_gap(lower, upper)
        found = (policy, bounds, lower, upper, tolerance, np.array(self.history), bias)
        return Solution(self.model, self.criterion, method, *found, self.own_criterion)

    @cached_property
    def typical_reward(self) -> float:
        """The median size of a reward, leaving out penalties that dwarf the rest."""
        sizes = []
        for rewards in (self.model.final_reward, *(table.reward for table in self.model.tables)):
            sample = rewards[:: 1 + len(rewards) // 4096]
            paid = np.abs(rewards[rewards != 0] if not sample.any() else sample[sample != 0])
            sizes.append(paid)
        ordered = np.sort(np.concatenate(sizes))
        jumps = np.flatnonzero(ordered[1:] > 1e4 * ordered[:-1])
        ordinary = ordered[: jumps[0] + 1] if len(jumps) else ordered
        return float(ordinary[(len(ordinary) - 1) // 2]) if len(ordinary) else 1.0
