"""Finding a table's identical transition rows, so that a backup multiplies each only once.

Inventory and queueing models are full of them: many pairs lead to one post-decision state.
"""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import inlined_kernel, kernel

LEAST_ROW_LENGTH = 4  # on average; a shorter row is as quick to multiply as to look up
PROBES = 4  # of the hash table, after which a row counts as new


class SharedRows(NamedTuple):
    row: Indices  # [pair] -> distinct row
    pair: Indices  # [distinct row]: a pair that has it
    expected: Floats  # [distinct row]: its product with the values being backed up


def find_shared_rows(rows: Rows, states: int) -> SharedRows | None:
    """None unless at least half of the rows are repeats."""
    pairs = len(rows.first) - 1
    if len(rows.column) <= LEAST_ROW_LENGTH * pairs:
        return None
    row, pair = np.empty(pairs, np.int32), np.empty(pairs // 2, np.int32)
    slots = np.full(1 << max(10, (4 * states).bit_length()), -1, np.int32)
    count = _number_rows(rows, slots, row, pair)
    return SharedRows(row, pair[:count].copy(), np.zeros(count)) if count else None


@kernel
def _number_rows(rows: Rows, slots: Indices, row_of: Indices, pair_of: Indices) -> int:
    """Count the distinct rows. Gives 0 if `pair_of` fills up, or the first sixteenth all differ."""
    count = 0
    for pair in range(len(row_of)):
        slot, row = _hash(rows, pair) & (len(slots) - 1), -1
        for _ in range(PROBES):
            if slots[slot] < 0:
                break
            if _are_equal(rows, pair, pair_of[slots[slot]]):
                row = slots[slot]
                break
            slot = (slot + 1) & (len(slots) - 1)
        if row < 0:
            if count == len(pair_of) or count == pair > len(row_of) // 16:
                return 0
            row, slots[slot], pair_of[count] = count, count, pair
            count += 1
        row_of[pair] = row
    return count


@inlined_kernel
def _hash(rows: Rows, row: int) -> int:
    """A multiplicative hash of the row's length and of its first, middle and last entries."""
    first, column, weight = rows
    begin, length = first[row], first[row + 1] - first[row]
    middle, last = begin + length // 2, begin + length - 1
    key: int = (column[begin] * 40503 + column[last]) * 40503 + column[middle] + length
    key += int(weight[begin] * 2.0**40) + int(weight[middle] * 2.0**41)
    return key * 0x2545F4914F6CDD1D >> 32


@inlined_kernel
def _are_equal(rows: Rows, row: int, other: int) -> bool:
    first, column, weight = rows
    mine, theirs, length = (
        np.uint64(first[row]),
        np.uint64(first[other]),
        first[row + 1] - first[row],
    )
    same: bool = first[other + 1] - first[other] == length and column[mine] == column[theirs]
    for offset in range(np.uint64(length if same else 0)):
        same &= column[mine + offset] == column[theirs + offset]
        same &= weight[mine + offset] == weight[theirs + offset]
    return same
