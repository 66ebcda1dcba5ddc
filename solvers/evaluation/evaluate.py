"""Choosing the most exact way to evaluate a policy."""

import math
import warnings

from beliefkit.framework.errors import ApproximationWarning
from beliefkit.framework.policies.base import Policy
from beliefkit.framework.policies.controller import controller, setting
from beliefkit.framework.simulation import simulate
from beliefkit.framework.tabular import Model
from beliefkit.solvers.evaluation.controllers import controller_value
from beliefkit.solvers.evaluation.questioning import as_state_policy, history_value

_SAMPLED_STEPS = 200_000


def evaluate(
    model: Model,
    policy: Policy,
    *,
    horizon: float | None = None,
    discount: float | None = None,
    average: bool = False,
) -> float:
    """The expected return from the start, by default under the criterion of the policy's solution.

    Tables and policy graphs are evaluated exactly. So is a policy in Python code that gives the
    same answer to the same history, if its histories are few or it acts on stage and state alone.
    Otherwise the value is simulated, and a warning gives its standard error.
    """
    tabular, criterion = setting(model, policy, horizon, discount, average)
    if (machine := controller(policy, tabular)) is None:
        keywords = (criterion.horizon or math.inf, criterion.discount, criterion.average)
        options = dict(zip(("horizon", "discount", "average"), keywords, strict=True))
        with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
            length = simulate(tabular, policy, 4, **options).steps.mean() + 1
        episodes = int(min(max(_SAMPLED_STEPS / length, 4), 5000))
        sample = simulate(tabular, policy, episodes, **options)
        if (value := history_value(tabular, policy, criterion, sample.episodes)) is not None:
            return value
        if tabular.kind == "mdp" and (
            table := as_state_policy(tabular, policy, criterion, sample.episodes)
        ):
            machine = controller(table, tabular)
        if machine is None:
            warnings.warn(
                f"this policy cannot be evaluated exactly: {sample.mean:.6g} is the mean of "
                f"{episodes:,} simulated episodes, with standard error {sample.standard_error:.2g}",
                ApproximationWarning,
                stacklevel=2,
            )
            return sample.mean
    return controller_value(tabular, machine, criterion)
