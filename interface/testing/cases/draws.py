"""Random sizes, numbers and distributions, which are mostly round and now and then extreme.

Every choice is made through `pick`, with the simplest option first. Hypothesis supplies `pick` for
the strategies, and a seeded generator supplies it for the checks. An option that is listed twice
is twice as likely.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from beliefkit.framework.arrays import Floats

Option = TypeVar("Option")

SPLITS = (
    (1.0,), (1.0,), (0.5, 0.5), (0.75, 0.25), (0.9, 0.1), (0.8, 0.2), (0.6, 0.4),
    (0.5, 0.25, 0.25), (0.5, 0.3, 0.2), (0.8, 0.1, 0.1), (0.4, 0.3, 0.2, 0.1),
)  # fmt: skip
RARE = (1e-3, 1e-5, 1e-7, 1e-10)
REWARDS = (0.0, 0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 5.0, -5.0, 10.0, -10.0, 0.5, 7.0)
SCALES = (1e-10, 1e-6, 1e-12, 1e6, 1e12)


class Pick(Protocol):
    def __call__(self, options: Sequence[Option], /) -> Option: ...


def happens(pick: Pick, times: int, out_of: int) -> bool:
    return pick(range(out_of)) >= out_of - times


def size(pick: Pick, most: int) -> int:
    """From 1 to `most`, and seldom 1."""
    return pick([1, *(count for count in range(2, most + 1) for _ in range(4))])


def array(pick: Pick, *shape: int, among: Sequence[Any] = REWARDS) -> Floats:
    return np.array([pick(among) for _ in range(math.prod(shape))]).reshape(shape)


def distribution(pick: Pick, count: int, rare: bool = False) -> Floats:
    """Round probabilities and zeros; if `rare`, often one tiny probability."""
    split = pick([split for split in SPLITS if len(split) <= count])
    if rare and len(split) > 1:
        chance = pick(RARE)
        split = (1 - chance, chance)
    vector, free = np.zeros(count), list(range(count))
    for probability in split:
        vector[free.pop(pick(range(len(free))))] = probability
    return vector


def belief(pick: Pick, count: int, extreme: bool = True) -> Floats:
    style = pick(("any", "any", "any", "uniform", "interior", "interior", "rare"))
    if style == "uniform":
        return np.full(count, 1 / count)
    if style == "interior":
        weights = array(pick, count, among=(1.0, 2.0, 3.0, 5.0))
        return np.asarray(weights / weights.sum())
    return distribution(pick, count, extreme and style == "rare")
