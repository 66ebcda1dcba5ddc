"""Keeping to the clock around work that cannot watch it."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from beliefkit.solvers.clock import Clock

Result = TypeVar("Result")


class OutOfTime(Exception):
    """The clock ran out in the middle of a step. The caller falls back on its last bounds."""


def within(clock: Clock, work: Callable[[], Result]) -> Result:
    """Wait for a library call no longer than the clock allows. A late result is dropped."""
    if clock.deadline == math.inf:
        return work()
    if clock.expired():
        raise OutOfTime
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive() and not clock.expired():
        thread.join(min(0.05, clock.remaining()))
    if not future.done():
        raise OutOfTime
    return future.result()
