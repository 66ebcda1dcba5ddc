"""Asking for memory early. A policy's rows lie too far apart for the processor to guess them."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel

AHEAD = 12  # rows


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def hint(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        read, keep, is_data = word(0), word(3), word(1)
        function = get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, read, keep, is_data])

    return numba.void(array, numba.int64), hint


prefetch = cast(Callable[[Any, Any], None], intrinsic(_prefetch))
"""Inside a kernel: start loading `array[index]`. An index out of range is harmless."""


@kernel(_nrt=False, forceinline=True)
def prefetch_rows(rows: Rows, chosen: Indices, place: int) -> None:
    """For a loop over `rows[chosen]` that has got to `place`."""
    if place + 2 * AHEAD < len(chosen):
        prefetch(rows.first, chosen[np.uint64(place + 2 * AHEAD)])
        row = np.uint32(chosen[np.uint64(place + AHEAD)])
        begin, last = rows.first[row], rows.first[np.uint32(row + 1)] - 1
        prefetch(rows.column, begin)
        prefetch(rows.column, last)
        prefetch(rows.weight, begin)
        prefetch(rows.weight, (begin + last) // 2)
        prefetch(rows.weight, last)


# Unsigned indices spare numba's test for a negative one, which doubles the cost of these loops.
@kernel(inline="always")
def row_product(rows: Rows, row: int, values: Floats) -> float:
    total = 0.0
    for entry in range(np.uint64(rows.first[row]), np.uint64(rows.first[np.uint32(row + 1)])):
        total += rows.weight[entry] * values[np.uint32(rows.column[entry])]
    return total


@kernel(fastmath={"contract"}, _nrt=False)
def multiply(rows: Rows, chosen: Indices, values: Floats, out: Floats) -> None:
    for place in range(len(chosen)):
        prefetch_rows(rows, chosen, place)
        out[place] = row_product(rows, chosen[place], values)
