"""The integer types of indices inside kernels."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from beliefkit.framework.arrays import Indices
from beliefkit.framework.kernels.decorators import inner_kernel

# A kernel is compiled anew for each type of integer that it is given, and for each literal.
wide = cast(Callable[[Any], int], np.int64)

# A kernel tests every signed index for being negative, which doubles the cost of a sparse loop.
unsigned = cast(Callable[[Any], int], np.uint32)
ONE = np.uint64(1)  # adding a plain 1 to an unsigned index would make it signed


@inner_kernel(fused=True)
def entries_of(first: Indices, row: int) -> range:
    """The entries of a sparse row, as unsigned indices."""
    return range(unsigned(first[row]), unsigned(first[row + 1]))
