"""Try laws on many cases, shrink the first case that breaks one, and report it."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from time import perf_counter
from typing import Any, Generic, TypeVar

from beliefkit.framework.criterion import is_whole
from beliefkit.framework.errors import ModelError

Case = TypeVar("Case")
Result = TypeVar("Result")

SHRINKING_SECONDS = 4.0
RUNS = "runs without error"
FINISHES = "finishes"


class Broken(Exception):
    """`code` follows the printed case, and sets up whatever else the failure needs."""

    def __init__(self, law: str, detail: str, code: str = "") -> None:
        super().__init__(law, detail, code)
        self.law, self.detail, self.code = law, detail, code


class _Overtime(BaseException):
    """Not an `Exception`, so that the code under test cannot swallow it."""


def valid_effort(subject: Any, examples: int, time_limit: float) -> None:
    """Refuse arguments under which a check would pass, or fail, without checking anything."""
    if not callable(subject):
        raise ModelError(f"expected a function to check, not {subject!r}")
    if not is_whole(examples) or examples < 1:
        raise ModelError(f"examples must be 1 or more, not {examples!r}")
    if not time_limit > 0:
        raise ModelError(f"time_limit must be above 0, not {time_limit!r}")


def require(holds: Any, law: str, detail: Callable[[], str]) -> None:
    if not holds:
        raise Broken(law, detail())


def attempt(call: Callable[[], Result], time_limit: float) -> Result:
    """Run the code under test. An exception or an endless loop is a broken law like any other."""
    try:
        with _interrupted_after(time_limit):
            return call()
    except Broken:
        raise
    except Exception as error:
        raise Broken(RUNS, f"It raised {type(error).__name__}: {error}") from error
    except _Overtime:
        detail = f"It was stopped after {time_limit:g} s of CPU time, which is `time_limit`."
        raise Broken(FINISHES, detail) from None


@dataclass(frozen=True)
class Search(Generic[Case]):
    subject: str  # "the solver"
    simpler: Callable[[Case], Iterable[Case]]
    as_code: Callable[[Case], str]
    laws: Sequence[Callable[[Case], None]]  # the first is tried on every case, the rest in turn
    admits: Callable[[Case], bool] = lambda _: True  # whether a simpler case is still fair
    every: int = 1  # one case in this many gets one of the other laws
    advice: Callable[[Case], list[str]] = lambda _: []  # for the report, if it may be no bug

    def run(self, cases: Iterable[Case]) -> None:
        __tracebackhide__ = True
        for law, case in self._trials(cases):
            if broken := _outcome(law, case):
                small, broken = self._shrink(law, case, broken)
                raise AssertionError(self._report(small, broken)) from broken.__cause__

    def _trials(self, cases: Iterable[Case]) -> Iterator[tuple[Callable[[Case], None], Case]]:
        """The first law goes through all the cases first, since its failures are the plainest."""
        first, *others = self.laws
        tried = []
        for case in cases:
            yield first, case
            tried.append(case)
        yield from zip(cycle(others), tried[:: -self.every], strict=False)

    def _shrink(
        self, law: Callable[[Case], None], case: Case, broken: Broken
    ) -> tuple[Case, Broken]:
        """Take any simpler case that breaks the same law, until there is none."""
        deadline = perf_counter() + SHRINKING_SECONDS * (broken.law != FINISHES)
        options, place, misses = list(self.simpler(case)), 0, 0
        while misses < len(options) and perf_counter() < deadline:
            place %= len(options)
            again = _outcome(law, options[place]) if self.admits(options[place]) else None
            if again and again.law == broken.law:
                case, broken, misses = options[place], again, 0
                options = list(self.simpler(case))
            else:
                place, misses = place + 1, misses + 1
        return case, broken

    def _report(self, case: Case, broken: Broken) -> str:
        lines = [f"{self.subject} breaks the law: {broken.law}", broken.detail]
        if broken.law not in (RUNS, FINISHES):
            outcomes = (_outcome(law, case) for law in self.laws[1:])
            also = [each.law for each in outcomes if each and each.law != broken.law]
            lines += [f"It also breaks: {'; '.join(dict.fromkeys(also))}."] * bool(also)
        code = ["import beliefkit as bk", "", self.as_code(case), broken.code]
        return "\n".join([*lines, *self.advice(case), "", *code]).rstrip()


def _outcome(law: Callable[[Case], None], case: Case) -> Broken | None:
    try:
        law(case)
    except Broken as broken:
        return broken
    return None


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
