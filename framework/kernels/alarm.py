"""A flag that one thread sets when time is up, and that a kernel on another polls."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

Alarm: TypeAlias = NDArray[np.uint8]  # one cell


def _has_rung(_: Any, alarm: Any) -> Any:
    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        # A plain load could be hoisted out of the loop that polls it.
        value = builder.load_atomic(cell, "monotonic", 1)
        return builder.icmp_unsigned("!=", value, value.type(0))

    return numba.boolean(alarm), load


has_rung = cast(Callable[[Alarm], bool], intrinsic(_has_rung))
"""Inside a kernel: whether the alarm has been set."""
