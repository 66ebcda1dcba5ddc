"""Time limits. They stand still while numba compiles, so a first run answers as later ones do."""

import math
import threading
from time import perf_counter
from typing import Any

import numpy as np
from numba.core import event

from beliefkit.framework.kernels import Alarm


class _WorkingTime(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self._depth = 0  # compilations nest, and numba runs only one at a time
        self._state: tuple[float, float | None] = (0.0, None)  # seconds lost; the time stood at

    def __call__(self) -> float:
        lost, stopped_at = self._state
        return perf_counter() - lost if stopped_at is None else stopped_at

    def on_start(self, _: Any) -> None:
        self._depth += 1
        self._state = (0.0, self())

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._state = (perf_counter() - self(), None)


now = _WorkingTime()
event.register("numba:compile", now)


class Clock:
    """Time left for a piece of work. `stop()` ends it early, from any thread or signal handler."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.began = now()
        self.deadline = self.began + seconds
        self._alarm: Alarm = np.zeros(1, np.uint8)
        self._timer: threading.Timer | None = None
        self._shares: list[Clock] = []

    def elapsed(self) -> float:
        return now() - self.began

    def remaining(self) -> float:
        return max(0.0, self.deadline - now())

    def expired(self) -> bool:
        return now() >= self.deadline

    def share(self, seconds: float) -> "Clock":
        """A clock for one part of the work, which never outlasts this one."""
        self._shares.append(Clock(min(seconds, self.remaining())))
        return self._shares[-1]

    def alarm(self) -> Alarm:
        """For a long kernel to poll with `has_rung`."""
        if self._timer is None:
            self._ring_or_wait()
        return self._alarm

    def _ring_or_wait(self) -> None:
        if self.expired():
            self._alarm[0] = 1
        elif self.remaining() < threading.TIMEOUT_MAX:
            self._timer = threading.Timer(max(self.remaining(), 1e-3), self._ring_or_wait)
            self._timer.daemon = True
            self._timer.start()

    def stop(self) -> None:
        self.deadline = -math.inf
        self._alarm[0] = 1
        if self._timer is not None:
            self._timer.cancel()
        for share in self._shares:
            share.stop()
