"""Sparse rows as the POMDP solvers use them, in kernels and out."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from beliefkit.framework.arrays import Indices, Rows
from beliefkit.framework.kernels import inner_kernel

# A kernel tests every signed index for being negative, which doubles the cost of a sparse loop.
unsigned = cast(Callable[[Any], int], np.uint32)


@inner_kernel
def entries_of(first: Indices, row: int) -> range:
    return range(unsigned(first[row]), unsigned(first[row + 1]))


def every_row(rows: Rows) -> Indices:
    return np.arange(len(rows.first) - 1, dtype=np.int32)


def leading_rows(rows: Rows, count: int) -> Rows:
    """A view of the first `count` rows."""
    end = rows.first[count]
    return Rows(rows.first[: count + 1], rows.column[:end], rows.weight[:end])


def allocate_rows(count: int, entries: int) -> Rows:
    """Room for a kernel to write so many rows and entries."""
    return Rows(np.zeros(count + 1, np.int32), np.empty(entries, np.int32), np.empty(entries))
