"""A compact copy of one policy's rows, for a table that outgrows the cache.

Scattered through such a table, the rows take four times as long to read.
"""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.prefetch import prefetch_rows
from beliefkit.solvers.chains.products import ONE

ENTRIES_IN_CACHE = 2_000_000
LARGEST_SHARE = 1 / 3  # of the table; a larger copy would not be read much faster


class PolicyRows(NamedTuple):
    pair: Indices  # [state]: the one that is copied, or -1
    reward: Floats  # [state]
    transition: Rows  # [state, next state], padded with zeros to the state's longest row


def allocate_policy_rows(first_pair: Indices, transition: Rows) -> PolicyRows | None:
    """None if a copy would not pay."""
    states, entries = len(first_pair) - 1, len(transition.column)
    if entries <= ENTRIES_IN_CACHE:
        return None
    first = starts(np.maximum.reduceat(transition.sizes(), first_pair[:-1]))
    if first[-1] > LARGEST_SHARE * entries:
        return None
    rows = Rows(first, np.zeros(first[-1], np.int32), np.empty(first[-1]))
    return PolicyRows(np.full(states, -1, np.int32), np.empty(states), rows)


def update_policy_rows(copy: PolicyRows, transition: Rows, reward: Floats, pairs: Indices) -> None:
    """Copy the rows of the states whose pair has changed."""
    (changed,) = (copy.pair != pairs).nonzero()
    taken = pairs[changed]
    copy.pair[changed], copy.reward[changed] = taken, reward[taken]
    _copy_rows(transition, taken, copy.transition, changed.astype(np.int32))


@kernel(_nrt=False)
def _copy_rows(source: Rows, source_rows: Indices, target: Rows, target_rows: Indices) -> None:
    for place in range(len(source_rows)):
        prefetch_rows(source, source_rows, place)
        row, onto = source_rows[place], target_rows[place]
        entry, slot = np.uint64(source.first[row]), np.uint64(target.first[onto])
        while entry < np.uint64(source.first[row + 1]):
            target.column[slot], target.weight[slot] = source.column[entry], source.weight[entry]
            entry, slot = entry + ONE, slot + ONE
        while slot < np.uint64(target.first[onto + 1]):
            target.weight[slot] = 0.0
            slot += ONE
