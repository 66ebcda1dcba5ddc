"""The time and memory that an exact method may use, and what it returns when they run out."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, TypeVar

from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.dynamics import dynamics_of
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.policy_graph import blind_graph
from beliefkit.solvers.pomdp.solutions import graph_solution
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

Result = TypeVar("Result")

MOST_VALUES = 50_000_000  # in any one array, so 400 MB
LONG_WORK = 3e8  # operations, or about a tenth of a second
COMPARISONS_PER_SECOND = 2e9  # of one vector with another; more than pruning ever achieves


class OverBudget(Exception):
    """The work has not fitted in the time or the memory, or is forecast not to."""


class Budget:
    """A `trial` budget gives up early, once the work so far shows that the rest cannot fit."""

    def __init__(self, clock: Clock, trial: bool = False) -> None:
        self.clock, self.trial = clock, trial
        self.alarm = clock.alarm()
        self._progress: list[tuple[int, float]] = []  # depth, seconds on the clock by then

    def check_time(self) -> None:
        if self.clock.expired():
            raise OverBudget

    def check_size(self, values: int) -> None:
        if values > MOST_VALUES:
            raise OverBudget

    def check_progress(self, depth: int, goal: int) -> None:
        """Call on having solved `depth` steps, of the `goal` that may be needed."""
        self.check_time()
        if self.trial and depth < goal and self._is_hopeless(depth, goal):
            raise OverBudget

    def most_plans(self, values_each: int) -> int:
        """How many plans one backup may consider."""
        limit = MOST_VALUES / values_each
        if self.trial:
            limit = min(limit, math.sqrt(COMPARISONS_PER_SECOND * self.clock.remaining()))
        return int(limit)

    def run(self, kernel: Callable[..., Result], *arguments: Any, work: float) -> Result:
        """Call a kernel whose last parameter is the alarm, and which takes about `work` operations.

        A long one runs on another thread, so that this one can hear Ctrl-C and ring the alarm.
        """
        if work < LONG_WORK:
            result = kernel(*arguments, self.alarm)
        else:
            result = self._run_on_helper_thread(kernel, arguments)
        if self.alarm[0]:
            raise OverBudget
        return result

    def _run_on_helper_thread(self, kernel: Callable[..., Result], arguments: Any) -> Result:
        with ThreadPoolExecutor(1) as helper:
            try:
                call = helper.submit(kernel, *arguments, self.alarm)
                while not call.done():
                    wait([call], timeout=0.1)  # a wait without one is not always woken by a signal
            except BaseException:
                self.clock.stop()
                raise
        return call.result()

    def _is_hopeless(self, depth: int, goal: int) -> bool:
        """Fit time = depth ** power to the last quarter of the steps, and extend it to the goal.

        A power law flatters work that grows exponentially, so this errs towards going on.
        """
        progress = self._progress
        if progress and depth <= progress[-1][0]:  # the method has started again
            progress.clear()
        progress.append((depth, self.clock.elapsed()))
        earlier_depth, earlier_time = progress[max((len(progress) - 1) * 3 // 4 - 1, 0)]
        began, left = progress[0][1], self.clock.remaining()
        spent, spent_earlier = progress[-1][1] - began, earlier_time - began
        if spent_earlier <= 0 or spent < left / 50:  # too little to go by
            return False
        power = math.log(spent / spent_earlier) / math.log(depth / earlier_depth)
        return power * math.log(goal / depth) >= math.log1p(2 * left / spent)


Attempt = Callable[[Problem, Budget], Solution]


def solve_or_fall_back(problem: Problem, method: str, attempt: Attempt) -> Solution:
    """The attempt's solution, or else the blind policy under the fast informed bound."""
    clock = problem.clock
    reserve = min(0.08 * clock.remaining(), 1.0)  # seconds in which to fall back
    if solution := solve_within(problem, Budget(clock.share(clock.remaining() - reserve)), attempt):
        return solution
    dynamics = dynamics_of(problem)
    blind = blind_graph(replace(problem, clock=clock.share(clock.remaining() / 2)), dynamics)
    return graph_solution(problem, method, blind, fast_informed_values(problem, dynamics))


def solve_within(problem: Problem, budget: Budget, attempt: Attempt) -> Solution | None:
    try:
        return attempt(problem, budget)
    except OverBudget:
        return None
