"""Compiling hot loops, running them on every core, and stopping them in time."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast, overload

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Job = TypeVar("Job")
Result = TypeVar("Result")

Alarm: TypeAlias = NDArray[np.uint8]  # one cell, which another thread sets when time is up


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first use, keep the result on disk, and release the GIL. Options go to numba."""
    if function is None:
        return lambda function: _compiled(function, options)
    return _compiled(function, options)


def _compiled(function: Any, options: dict[str, Any]) -> Any:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    # With nowhere to write, neither beside the source nor at home, each process compiles afresh.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


# For kernels that allocate nothing and are called only by other kernels. With no reference counts
# they run faster, and with no wrapper for Python they compile in half the time.
inner_kernel = kernel(_nrt=False, no_cpython_wrapper=True, fastmath={"contract"})
# A kernel is compiled anew for each type of integer that it is given, and for each literal.
wide = cast(Callable[[Any], int], np.int64)


def _has_rung(_: Any, alarm: Any) -> Any:
    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        # A plain load could be hoisted out of the loop that polls it.
        value = builder.load_atomic(cell, "monotonic", 1)
        return builder.icmp_unsigned("!=", value, value.type(0))

    return numba.boolean(alarm), load


has_rung = cast(Callable[[Alarm], bool], intrinsic(_has_rung))
"""Inside a kernel: whether the alarm has been set."""


def thread_count() -> int:
    """All cores, unless `NUMBA_NUM_THREADS` says fewer."""
    return int(numba.config.NUMBA_NUM_THREADS)


def in_parallel(work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """Map over threads. Unlike numba's own pools, this survives forking and nested use."""
    jobs = list(jobs)
    if len(jobs) < 2 or thread_count() == 1:
        return [work(job) for job in jobs]
    offered = [_pool(os.getpid()).submit(work, job) for job in jobs[1:]]
    try:
        first = work(jobs[0])
        # This thread takes back, last first, whatever the pool has not begun.
        mine = {i: work(jobs[i + 1]) for i in reversed(range(len(offered))) if offered[i].cancel()}
        return [first, *(mine[i] if i in mine else job.result() for i, job in enumerate(offered))]
    except BaseException:  # after an error or Ctrl-C, the pool must not carry on with the rest
        for job in offered:
            job.cancel()
        raise


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, thread_name_prefix="beliefkit")
