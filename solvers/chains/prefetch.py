"""Software prefetching, for loops over one policy's rows of a table that outgrows the cache.

The rows lie too far apart for the processor to predict them; asking early nearly halves the time.
`llvm.prefetch` is part of LLVM's target-independent language, and does nothing on a processor that
has no such instruction.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from beliefkit.framework.arrays import Indices, Rows
from beliefkit.framework.kernels import inner_kernel

ROWS_AHEAD = 12


def _define_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        for_reading, into_every_cache, as_data = word(0), word(3), word(1)
        builder.call(function, [address, for_reading, into_every_cache, as_data])

    return numba.void(array, numba.int64), generate


_prefetch = cast(Callable[[Any, Any], None], intrinsic(_define_prefetch))
"""Inside a kernel: start loading `array[index]`. An index out of range is harmless."""


@inner_kernel
def prefetch_rows(rows: Rows, chosen: Indices, place: int) -> None:
    """Start loading what a loop over `rows[chosen]`, now at `place`, will soon read."""
    if place + 2 * ROWS_AHEAD < len(chosen):
        _prefetch(rows.first, chosen[np.uint64(place + 2 * ROWS_AHEAD)])
        row = np.uint32(chosen[np.uint64(place + ROWS_AHEAD)])
        begin, last = rows.first[row], rows.first[np.uint32(row + 1)] - 1
        _prefetch(rows.column, begin)
        _prefetch(rows.column, last)
        _prefetch(rows.weight, begin)
        _prefetch(rows.weight, (begin + last) // 2)
        _prefetch(rows.weight, last)
