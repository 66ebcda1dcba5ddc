"""The one entry to every solver."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real

from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ApproximationWarning, ModelError
from beliefkit.framework.tabular.model import Model, Tabular, compiled_for, own_criterion
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.problem import AtMost, Problem
from beliefkit.solvers.registry import Method, methods
from beliefkit.solvers.solution import Solution

DEFAULT_TIME_LIMIT = 60.0


def solve(
    model: Model,
    *,
    horizon: float | None = None,
    discount: float | None = None,
    average: bool = False,
    method: str = "auto",
    tolerance: float | None = None,
    time_limit: float | None = None,
    constraints: Iterable[AtMost] = (),
) -> Solution:
    """Find the best policy, with bounds on its value.

    The criterion is average reward if asked; else a horizon; else a discount below 1; else total
    reward. Arguments override the model's fields, and `horizon=math.inf` clears a horizon.
    `tolerance` is the largest accepted `upper - lower`; by default it is relative to the value.
    """
    criterion = own_criterion(model).overridden(horizon, discount, average)
    return prepare(model, criterion, method, tolerance, time_limit, constraints).run()


@dataclass(frozen=True)
class Job:
    """A checked request. Another thread may read `problem.history`, and stop `problem.clock`."""

    method: Method
    problem: Problem
    own_criterion: Criterion  # the model's, before any override

    def run(self) -> Solution:
        try:
            solution = self.method.run(self.problem)
        finally:
            self.problem.clock.stop()
        if self.method.converges and not solution.converged:
            warnings.warn(
                f"the bounds on {solution.model.name} have not met after "
                f"{solution.history[-1, 0]:.3g} s: the optimum is between "
                f"{solution.lower:.10g} and {solution.upper:.10g}",
                ApproximationWarning,
                stacklevel=3,
            )
        if self.own_criterion == solution.criterion:
            return solution
        return replace(solution, own_criterion=self.own_criterion)


def prepare(
    model: Model,
    criterion: Criterion,
    method: str = "auto",
    tolerance: float | None = None,
    time_limit: float | None = None,
    constraints: Iterable[AtMost] = (),
) -> Job:
    """Check a request, compile its model, choose its method and start its clock."""
    for name, number in (("tolerance", tolerance), ("time_limit", time_limit)):
        if number is not None and not (isinstance(number, Real) and float(number) >= 0):
            raise ModelError(f"{name} must be a number, 0 or more, not {number!r}")
    constraints = (constraints,) if isinstance(constraints, AtMost) else tuple(constraints)
    tabular = compiled_for(model, criterion)
    chosen = _choose(method, tabular, criterion, constrained=bool(constraints))
    if time_limit is None:
        # Exact backups over a horizon always end, and are worth little until they do.
        runs_to_the_end = method == "exact" and criterion.horizon is not None
        time_limit = math.inf if runs_to_the_end else DEFAULT_TIME_LIMIT
    problem = Problem(
        tabular, criterion, tolerance, chosen.relative_tolerance, constraints, Clock(time_limit)
    )
    return Job(chosen, problem, own_criterion(model))


def _choose(name: str, model: Tabular, criterion: Criterion, constrained: bool) -> Method:
    able = {
        method.name: method
        for method in methods(model.kind)
        if criterion.kind in method.criteria and (method.takes_constraints or not constrained)
    }
    if name in able:
        return able[name]
    job = f"{'constrained ' if constrained else ''}{model.kind.upper()}s with {criterion}"
    if not able:
        raise ModelError(f"there is no method for {job}")
    raise ModelError(
        f"there is no method {name!r} for {job}; choose from {', '.join(sorted(able))}"
    )
