"""How a law reports that it is broken, and how it calls the code under test."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

RUNS = "runs without error"
FINISHES = "finishes"


class Violation(Exception):
    """`code` follows the printed case, and sets up whatever else the failure needs."""

    def __init__(self, law: str, detail: str, code: str = "") -> None:
        super().__init__(law, detail, code)
        self.law, self.detail, self.code = law, detail, code


class _Overtime(BaseException):
    """Not an `Exception`, so that the code under test cannot swallow it."""


def attempt(call: Callable[[], Result], time_limit: float) -> Result:
    """Run the code under test. An exception or an endless loop is a violation like any other."""
    try:
        with _interrupted_after(time_limit):
            return call()
    except Violation:
        raise
    except Exception as error:
        raise Violation(RUNS, f"It raised {type(error).__name__}: {error}") from error
    except _Overtime:
        detail = f"It was stopped after {time_limit:g} s of CPU time, which is `time_limit`."
        raise Violation(FINISHES, detail) from None


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """Counts CPU time, so a busy machine raises no alarm. Needs Unix and the main thread."""
    able = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if not able or seconds > threading.TIMEOUT_MAX:
        yield
        return

    def interrupt(*_: Any) -> None:
        raise _Overtime

    earlier = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
