"""The probabilities of the counting distributions, with endless tails cut off.

A model asks for the same few in every state, so the latest are kept.
"""

import math
from collections.abc import Callable
from functools import lru_cache

from beliefkit.framework.errors import ModelError

NEGLIGIBLE = 2.0**-64  # a tail this light changes no sum of floats
UNDERFLOW = 1e-280  # a finite support is kept whole, as far as floats can hold it
MAX_VALUES = 2_000_000


def require_few(count: float, owner: str) -> None:
    if count > MAX_VALUES:
        raise ModelError(f"{owner} would have more than {MAX_VALUES:,} values")


@lru_cache(256)
def binomial(n: int, p: float) -> dict[int, float]:
    if p in (0, 1):
        return {n * int(p): 1.0}
    require_few(_width(n * p * (1 - p), UNDERFLOW), f"Binomial({n}, {p})")
    odds = p / (1 - p)
    return _from_mode(min(n, int((n + 1) * p)), lambda k: odds * (n - k) / (k + 1), UNDERFLOW)


@lru_cache(256)
def poisson(mean: float) -> dict[int, float]:
    require_few(_width(mean, NEGLIGIBLE), f"Poisson({mean})")
    return _from_mode(int(mean), lambda k: mean / (k + 1), NEGLIGIBLE)


@lru_cache(256)
def geometric(p: float) -> dict[int, float]:
    if p == 1:
        return {1: 1.0}
    decay = math.log1p(-p)
    count = math.log(NEGLIGIBLE) / decay
    require_few(count, f"Geometric({p})")
    return {k + 1: p * math.exp(k * decay) for k in range(math.ceil(count))}


def _width(variance: float, cut: float) -> float:
    """How many values of a normal curve are more likely than `cut` times its mode."""
    return 2 * math.sqrt(-2 * variance * math.log(cut))


def _from_mode(mode: int, ratio: Callable[[int], float], cut: float) -> dict[int, float]:
    """The counts more likely than `cut` times the mode, given ratio(k) = P(k + 1) / P(k).

    Working outwards from the mode needs no factorial, so nothing overflows.
    """
    below, above = [1.0], [1.0]
    while len(below) <= mode and (weight := below[-1] / ratio(mode - len(below))) > cut:
        below.append(weight)
    while (weight := above[-1] * ratio(mode + len(above) - 1)) > cut:
        above.append(weight)
    weights = below[:0:-1] + above
    total = math.fsum(weights)
    return {k: weight / total for k, weight in enumerate(weights, mode + 1 - len(below))}
