"""What a solver is asked: a model, a criterion, an accuracy and a time to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.magnitudes import typical_size
from beliefkit.framework.tabular.model import Tabular
from beliefkit.solvers.bounds import Bounds
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.solution import AnyPolicy, Solution

# Default tolerances, relative to the value.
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

    def accepted_gap(self, lower: float, upper: float) -> float:
        """The largest `upper - lower` that counts as converged."""
        if self.tolerance is not None:
            return self.tolerance
        near_zero = math.sqrt(self.relative_tolerance) * self.typical_reward
        if max(abs(lower), abs(upper)) < near_zero:
            return self.relative_tolerance * self.typical_reward
        return self.relative_tolerance * max(lower, -upper, 0.0)

    def report(self, lower: float, upper: float) -> bool:
        """Record true bounds at the start. Says whether to stop: they have met, or time is up."""
        self.history.append((self.clock.elapsed(), lower, upper))
        return upper - lower <= self.accepted_gap(lower, upper) or self.clock.expired()

    def solution(
        self,
        method: str,
        policy: AnyPolicy,
        bounds: Bounds,
        *,
        at_start: tuple[float, float] | None = None,
        bias: Floats | None = None,
    ) -> Solution:
        """`at_start` is for bounds at the start that are tighter than `bounds` can tell."""
        lower, upper = map(float, at_start or bounds.at(self.model.start, 0))
        upper = max(lower, upper)  # bounds that have met can cross by a rounding error
        self.report(lower, upper)
        return Solution(
            model=self.model,
            criterion=self.criterion,
            method=method,
            policy=policy,
            bounds=bounds,
            lower=lower,
            upper=upper,
            tolerance=self.accepted_gap(lower, upper),
            history=np.array(self.history),
            bias=bias,
        )

    @cached_property
    def typical_reward(self) -> float:
        """The median size of a reward, leaving out penalties that dwarf the rest."""
        model = self.model
        return typical_size([model.final_reward, *(table.reward for table in model.tables)])
