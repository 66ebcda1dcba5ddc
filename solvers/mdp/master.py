"""The small linear programme that mixes a few policies, and prices each constraint."""

from typing import Any, NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.lp import maximise

MAGNIFIED = 1024.0  # HiGHS takes a coefficient under 1e-9 for zero, and a limit's slack may be less


class Mix(NamedTuple):
    weights: Floats  # [policy]
    prices: Floats  # [constraint]: what one more unit of its limit is worth


def least_excess(excess: Floats, clock: Clock) -> Mix | None:
    """The mix whose worst `excess[constraint, policy]` is least. Its prices sum to 1."""
    if len(excess) == 1:
        return Mix(np.eye(excess.shape[1])[excess.argmin()], np.ones(1))
    excess = excess / max(1.0, excess.max(axis=0).min())
    return _solve(np.zeros(excess.shape[1]), excess, clock, elastic=True)


def best_mix(values: Floats, excess: Floats, scale: float, clock: Clock) -> Mix | None:
    """The most valuable mix with no excess. `scale` is about the size of its value."""
    mix = _solve(values / scale, excess, clock, elastic=False)
    return mix and Mix(mix.weights, mix.prices * scale)


def _solve(values: Floats, excess: Floats, clock: Clock, *, elastic: bool) -> Mix | None:
    # A policy with huge numbers is counted in small units, lest a weight of -1e-12 pay off.
    unit = 1 / np.maximum(1.0, np.maximum(np.abs(values), np.abs(excess).max(axis=0)))

    def build(cvxpy: Any) -> tuple[Any, list[Any]]:
        amounts = cvxpy.Variable(len(values), nonneg=True)
        allowance = cvxpy.Variable() if elastic else 0.0
        limits = (MAGNIFIED * excess * unit) @ amounts <= MAGNIFIED * allowance
        return (values * unit) @ amounts - allowance, [unit @ amounts == 1, limits]

    if (solved := maximise(clock, build)) is None:
        return None
    weights = np.maximum(solved[0].variables()[0].value, 0.0) * unit
    return Mix(weights / weights.sum(), MAGNIFIED * np.maximum(solved[1].dual_value, 0.0))
