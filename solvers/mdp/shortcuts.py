"""Two ways for a backup to read less memory, which is what its time goes on."""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.kernels import kernel

ENTRIES_WORTH_SHARING = 20_000
ENTRIES_IN_CACHE = 2_000_000


class Shared(NamedTuple):
    """Identical rows, to be multiplied once."""

    row: Indices  # [pair] -> distinct row
    pair: Indices  # [distinct row]: a pair that has it
    expected: Floats  # [distinct row]: its product with the values


class Held(NamedTuple):
    """A copy of one pair for each state, side by side, for a table that outgrows the cache."""

    pair: Indices  # [state], or -1
    action: Indices  # [state]
    reward: Floats  # [state]
    rows: Rows  # [state, next state], padded with zeros to the state's longest row


def shortcuts_for(first_pair: Indices, rows: Rows) -> tuple[Shared | None, Held | None]:
    states, entries = len(first_pair) - 1, len(rows.column)
    if entries > max(ENTRIES_WORTH_SHARING, 4 * len(rows.first)):
        row, pair = _distinct_rows(rows, states)
        if len(pair):
            return Shared(row, pair, np.zeros(len(pair))), None
    if entries > ENTRIES_IN_CACHE:
        first = starts(np.maximum.reduceat(np.diff(rows.first), first_pair[:-1]))
        if first[-1] <= entries // 3:
            slots = Rows(first, np.zeros(first[-1], np.int32), np.zeros(first[-1]))
            pair, action = np.full(states, -1, np.int32), np.empty(states, np.int32)
            return None, Held(pair, action, np.empty(states), slots)
    return None, None


@kernel
def _distinct_rows(rows: Rows, states: int) -> tuple[Indices, Indices]:
    """The distinct row of each pair and a pair for each such row; empty if few rows repeat."""
    first, column, weight = rows
    pairs = len(first) - 1
    shared_row, distinct = np.empty(pairs, np.int32), np.empty(pairs // 2 + 1, np.int32)
    slots = 1024
    while slots < 4 * states:
        slots *= 2
    latest = np.zeros(slots, np.int32)  # by hash: one more than the latest distinct row
    count = 0
    for pair in range(pairs):
        begin, length = first[pair], first[pair + 1] - first[pair]
        middle, last = begin + length // 2, begin + length - 1
        key = (column[begin] * 40503 + column[last]) * 40503 + column[middle] + length
        key += int(weight[begin] * 2.0**40) + int(weight[middle] * 2.0**41)
        slot = (key * 0x2545F4914F6CDD1D >> 32) & (slots - 1)
        row = -1
        for _ in range(4):
            if latest[slot] == 0:
                break
            twin = distinct[latest[slot] - 1]
            same = first[twin + 1] - first[twin] == length and column[first[twin]] == column[begin]
            if same:
                mine, theirs = np.uint64(begin), np.uint64(first[twin])
                for offset in range(np.uint64(length)):
                    same &= column[mine + offset] == column[theirs + offset]
                    same &= weight[mine + offset] == weight[theirs + offset]
            if same:
                row = latest[slot] - 1
                break
            slot = (slot + 1) & (slots - 1)
        if row < 0:
            if count > pairs // 2 or (count == pair and pair > pairs // 8):
                return shared_row[:0].copy(), distinct[:0].copy()
            row, distinct[count], latest[slot] = count, pair, count + 1
            count += 1
        shared_row[pair] = row
    return shared_row, distinct[:count].copy()
