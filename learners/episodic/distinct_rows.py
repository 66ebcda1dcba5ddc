"""Grouping vectors that are equal up to rounding, in linear time."""

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel

DROPPED_BITS = 12  # of 52: vectors that agree to about 1e-12 count as equal
_MULTIPLIER = 6364136223846793005  # odd, with well-mixed bits


def distinct_rows(
    vectors: Floats, tags: NDArray[np.int64] | None = None
) -> tuple[Indices, Indices]:
    """The first row of each group, and each row's group. Rows with different tags stay apart."""
    bits = np.ascontiguousarray(vectors).view(np.int64)
    rounded = (bits + (1 << DROPPED_BITS - 1)) >> DROPPED_BITS
    tags = np.zeros(len(vectors), np.int64) if tags is None else tags
    slots = np.full(2 * len(vectors) + 1, -1, np.int32)
    first, group = np.empty((2, len(vectors)), np.int32)
    return first[: _group(rounded, tags, slots, first, group)], group


@kernel
def _group(
    rows: NDArray[np.int64], tags: NDArray[np.int64], slots: Indices, first: Indices, group: Indices
) -> int:
    """Count the groups, with `slots` as their open-addressing hash table."""
    count = 0
    for row in range(len(rows)):
        code = tags[row]
        for column in range(rows.shape[1]):
            code = (code ^ (code >> 29) ^ rows[row, column]) * _MULTIPLIER
        slot = (code >> 16) % len(slots)
        while slots[slot] >= 0:
            other, column = first[slots[slot]], 0
            while column < rows.shape[1] and rows[row, column] == rows[other, column]:
                column += 1
            if column == rows.shape[1] and tags[row] == tags[other]:
                break
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot], first[count] = count, row
            count += 1
        group[row] = slots[slot]
    return count
