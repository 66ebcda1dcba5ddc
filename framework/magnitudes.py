"""The scale of a model's rewards, against which tolerances are set."""

from collections.abc import Iterable

import numpy as np

from beliefkit.framework.arrays import Floats

_PENALTY_RATIO = 1e4  # a size this many times the next smaller one is no ordinary reward
_SAMPLE_SIZE = 4096


def typical_size(arrays: Iterable[Floats]) -> float:
    """The median size of the non-zero values, without penalties that dwarf the rest; else 1."""
    sizes = np.abs(np.concatenate([_sample(values) for values in arrays]))
    sizes.sort()
    sizes = sizes[sizes.searchsorted(0.0, side="right") :]
    if not len(sizes):
        return 1.0
    (jumps,) = (sizes[1:] / _PENALTY_RATIO > sizes[:-1]).nonzero()
    last_ordinary = jumps[0] if len(jumps) else len(sizes) - 1
    return float(sizes[last_ordinary // 2])


def _sample(values: Floats) -> Floats:
    if len(values) < _SAMPLE_SIZE:
        return values
    sample = values[:: 1 + len(values) // _SAMPLE_SIZE]
    return sample if sample.any() else values[values != 0]
