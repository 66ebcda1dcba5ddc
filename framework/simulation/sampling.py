"""Random draws inside kernels."""

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Rows
from beliefkit.framework.kernels import inlined_kernel

Streams = NDArray[np.uint64]  # [stream]: the whole state of each random stream


def streams(seed: int | np.random.SeedSequence | None, count: int) -> Streams:
    """Independent streams. The first few are the same however many are asked for."""
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64)


@inlined_kernel
def uniform(states: Streams, stream: int) -> float:
    """The stream's next number in [0, 1), by SplitMix64."""
    states[stream] += np.uint64(0x9E3779B97F4A7C15)
    bits = states[stream]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined_kernel
def draw(rows: Rows, row: int, chance: float) -> int:
    """The entry of a probability row on which `chance`, uniform in [0, 1), falls."""
    entry: int = rows.first[row]
    last = rows.first[row + 1] - 1
    while entry < last and chance >= rows.weight[entry]:
        chance -= rows.weight[entry]
        entry += 1
    return entry
