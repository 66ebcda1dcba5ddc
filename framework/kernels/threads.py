"""Running kernels, which release the GIL, on every core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba

Job = TypeVar("Job")
Result = TypeVar("Result")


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
