"""Discounted reward. The methods differ only in how they get from one backup to the next.

Whatever the values v, the optimum and the greedy policy's value both lie between
Tv + discount / (1 - discount) * (the least, and the most, of Tv - v) (MacQueen 1966).
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import TypeAlias

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.solvers.chains.chain import Chain
from beliefkit.solvers.chains.equations import Equations
from beliefkit.solvers.chains.timing import OutOfTime
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.bellman import Bellman, Choices, movement
from beliefkit.solvers.mdp.improvement import advantages, look_ahead
from beliefkit.solvers.mdp.incumbent import Incumbent
from beliefkit.solvers.problem import Problem

Advance: TypeAlias = Callable[[Bellman, Floats, Floats, Clock], Floats]
"""Given Tv and Tv - v, the values to back up next."""

SMALL = 64  # states, up to which exact evaluation is the quickest
MOST_RESTARTS = 12
POLICY_SWEEPS = 20
FAST_MIXING = 0.8  # each sweep shrinks the span of the change by this factor, or more
FAST_ROUNDS = 12


def solve_discounted(problem: Problem, advance: Advance, guess: Indices | None = None) -> Incumbent:
    incumbent, clock = Incumbent(problem), problem.clock
    bellman = Bellman(Choices.of(problem.model.table()), problem.criterion.discount)
    with suppress(OutOfTime):
        # No name holds on to a bracket while the next is made.
        found = brackets(bellman, _first_values(bellman, guess, clock), advance, clock)
        any(starmap(partial(incumbent.offer, bellman.pairs), found))
    return incumbent


def _first_values(bellman: Bellman, guess: Indices | None, clock: Clock) -> Floats:
    with suppress(OutOfTime):
        if guess is not None:
            return _equations(bellman, guess, clock).solve(bellman.choices.reward[guess])
    return np.zeros(len(bellman.pairs))


def brackets(
    bellman: Bellman, values: Floats, advance: Advance, clock: Clock
) -> Iterator[tuple[Floats, Floats]]:
    """True bounds at every state after each backup. `bellman.pairs` earn the lower.

    The bounds allow for rounding. Once that is all that is left, the values move into the rewards
    and the iteration restarts on the small remainder, whose rounding is as much smaller.
    """
    discount = bellman.discount
    base: Floats | float = 0.0
    for _ in range(MOST_RESTARTS):
        while True:
            backed_up = bellman.backup(values)
            change, rounding = backed_up - values, bellman.rounding(values, backed_up)
            least, most = change.min(), change.max()
            yield (
                backed_up + (discount * least - rounding) / (1 - discount) + base,
                backed_up + (discount * most + rounding) / (1 - discount) + base,
            )
            if most - least <= 8 * rounding:
                break
            values = advance(bellman, backed_up, change, clock)
        if abs(least) > 16 * rounding:
            backed_up += discount * least / (1 - discount)
        bellman.change_rewards(advantages(bellman.choices, backed_up, discount))
        base, values = base + backed_up, np.zeros(len(values))


def by_backup(bellman: Bellman, values: Floats, change: Floats, clock: Clock) -> Floats:
    return values


def by_sweeps(bellman: Bellman, values: Floats, change: Floats, clock: Clock) -> Floats:
    for _ in range(POLICY_SWEEPS):
        if not clock.expired():
            values = bellman.follow(values)
    return values


def by_evaluation(bellman: Bellman, values: Floats, change: Floats, clock: Clock) -> Floats:
    return _equations(bellman, bellman.pairs, clock).solve(bellman.choices.reward[bellman.pairs])


class Adaptive:
    """Plain sweeps while the chain mixes fast; then ever finer linear solves, and looking ahead."""

    def __init__(self) -> None:
        self._fast_rounds, self._reduction = FAST_ROUNDS, 0.6
        self._span_to_beat, self.banded = np.inf, False

    def __call__(self, bellman: Bellman, values: Floats, change: Floats, clock: Clock) -> Floats:
        if len(values) <= SMALL:
            return by_evaluation(bellman, values, change, clock)
        span = float(np.ptp(change))
        if self._fast_rounds:
            values, fast = sweep_while_fast(bellman, values, span, clock)
            self._fast_rounds = self._fast_rounds - 1 if fast else 0
            return values
        self._reduction = max(0.7 * self._reduction, 1e-10)
        chain = Chain(bellman.choices.transition, bellman.pairs, clock)
        equations = chain.discounted(bellman.discount, rank=values)  # good policies climb
        if self.banded:
            equations.find_band()
        values = equations.estimate(change, self._reduction) - change + values
        self.banded = equations.is_eliminated
        # Looking ahead raises values unevenly, which can hide all but one of the switches that
        # policy iteration would make. So after a round without headway, it sits one out.
        stalled, self._span_to_beat = span > self._span_to_beat, np.inf
        if not stalled and (not self.banded or bellman.shared is None):
            look_ahead(bellman.choices, values, bellman.discount, 0.0, bellman.pairs.copy(), clock)
            self._span_to_beat = 0.9 * span
        return values


def sweep_while_fast(
    bellman: Bellman, values: Floats, span: float, clock: Clock
) -> tuple[Floats, bool]:
    """Follow the policy until the span of the change is down thirtyfold, or falls too slowly."""
    pace = span / FAST_MIXING**2
    while not clock.expired():
        values, before = bellman.follow(values), values
        reached, pace = movement(values, before), pace * FAST_MIXING
        if reached <= span / 30 or reached > pace:
            return values, bool(reached <= pace)
    raise OutOfTime


def _equations(bellman: Bellman, pairs: Indices, clock: Clock) -> Equations:
    return Chain(bellman.choices.transition, pairs, clock).discounted(bellman.discount)
