"""The one entry to every solver."""

import math
import warnings
from collections.abc import Iterable
from numbers import Real

from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ApproximationWarning, ModelError
from beliefkit.framework.tabular import Model, Tabular, compiled_for, own_criterion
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
    chosen, problem = pose(model, criterion, method, tolerance, time_limit, constraints)
    try:
        solution = chosen.run(problem)
    finally:
        problem.clock.stop()
    flag_gap(chosen, solution)
    return solution


def flag_gap(method: Method, solution: Solution) -> None:
    if method.converges and not solution.converged:
        warnings.warn(
            f"the bounds on {solution.model.name} have not met after "
            f"{solution.history[-1, 0]:.3g} s: the optimum is between "
            f"{solution.lower:.10g} and {solution.upper:.10g}",
            ApproximationWarning,
            stacklevel=3,
        )


def pose(
    model: Model,
    criterion: Criterion,
    method: str = "auto",
    tolerance: float | None = None,
    time_limit: float | None = None,
    constraints: Iterable[AtMost] = (),
) -> tuple[Method, Problem]:
    """Check a request and start its clock, for a caller that runs and watches the method itself."""
    for name, number in (("tolerance", tolerance), ("time_limit", time_limit)):
        if number is not None and not (isinstance(number, Real) and float(number) >= 0):
            raise ModelError(f"{name} must be a number, 0 or more, not {number!r}")
    limits = (constraints,) if isinstance(constraints, AtMost) else tuple(constraints)
    tabular = compiled_for(model, criterion)
    chosen = _choose(method, tabular, criterion, bool(limits))
    if time_limit is None:
        # Exact backups over a horizon always end, and are worth little until they do.
        unhurried = method == "exact" and criterion.horizon is not None
        time_limit = math.inf if unhurried else DEFAULT_TIME_LIMIT
    asked = (tolerance, chosen.relative_tolerance, limits, Clock(time_limit))
    return chosen, Problem(tabular, criterion, *asked, own_criterion=own_criterion(model))


def _choose(name: str, model: Tabular, criterion: Criterion, constrained: bool) -> Method:
    able = {
        method.name: method
        for method in methods(model.kind)
        if criterion.kind in method.criteria and (method.takes_constraints or not constrained)
    }
    if name in able:
        return able[name]
    job = f"{'constrained ' * constrained}{model.kind.upper()}s with {criterion}"
    if not able:
        raise ModelError(f"there is no method for {job}")
    raise ModelError(
        f"there is no method {name!r} for {job}; choose from {', '.join(sorted(able))}"
    )
