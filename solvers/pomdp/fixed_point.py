"""Fixed points of Bellman sweeps, in far fewer sweeps than a discount near 1 would take."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.solvers.clock import Clock

ROUNDING = 4e-15
MEMORY = 8


class Settled(NamedTuple):
    """The result of a sweep, and the most that this sweep raised and lowered any value.

    With a discount, the fixed point is at most `rise / (1 - discount)` above `values`, and at most
    `fall / (1 - discount)` below.
    """

    values: Floats
    rise: float
    fall: float


def settle(
    sweep: Callable[[Floats], Floats],
    guess: Floats,
    accuracy: float,
    clock: Clock,
    most_steps: int,
    accelerate: bool = True,
) -> Settled:
    """Iterate until no value moves by more than `accuracy`, with Anderson acceleration.

    `sweep` changes its argument by in-place Bellman updates, and gives the changes of its last
    pass. It may stop short once the clock has run out.
    """
    best = Settled(guess, math.inf, math.inf)
    mixer = _Mixer(len(guess))
    for _ in range(most_steps):
        values = guess.copy()
        change = sweep(values)
        if clock.expired():
            break
        # Rounding in a huge value, such as a penalty, is no reason to doubt the others.
        noise = ROUNDING * np.abs(values)
        change[np.abs(change) <= noise] = 0
        latest = Settled(values, float(change.max(initial=0)), float(-change.min(initial=0)))
        error, least = max(latest[1:]), max(best[1:])
        if error <= least or not accelerate:
            best = latest
        if error <= accuracy:
            break
        if not accelerate:
            guess = values
        elif not error <= 1e3 * least:
            guess, mixer = best.values, _Mixer(len(guess))
        else:
            step = values - guess
            step[np.abs(step) <= noise] = 0
            guess = mixer.extrapolate(values, step)
    return best


def repeated(order: Indices, work: int) -> Indices:
    """Enough passes in one sweep to outweigh the cost of extrapolating from it."""
    return np.tile(order, min(3 + 30_000 // (work + 1), 12))


class _Mixer:
    """Finds the mixture of recent iterates whose step is shortest."""

    def __init__(self, size: int) -> None:
        self.memory = max(1, min(MEMORY, 10_000_000 // (size + 1)))
        self.values = np.empty((self.memory, size))  # differences between consecutive iterates
        self.steps = np.empty((self.memory, size))
        self.products = np.zeros((MEMORY, MEMORY))
        self.last: tuple[Floats, Floats] | None = None
        self.count = 0

    def extrapolate(self, values: Floats, step: Floats) -> Floats:
        last, self.last = self.last, (values, step)
        if last is None:
            return values
        difference = step - last[1]
        size = np.abs(difference).max()
        if size == 0:
            return values
        slot = self.count % self.memory
        self.count += 1
        used = min(self.count, self.memory)
        self.steps[slot], self.values[slot] = difference / size, (values - last[0]) / size
        steps = self.steps[:used]
        self.products[slot, :used] = self.products[:used, slot] = steps @ steps[slot]
        self.products[slot, slot] *= 1 + 1e-9
        mixture = np.linalg.solve(self.products[:used, :used], steps @ step)
        return np.asarray(values - mixture @ self.values[:used])
