"""Choosing the most exact way to evaluate a policy."""

import warnings

from beliefkit.framework.errors import ApproximationWarning, ModelError
from beliefkit.framework.policies.base import Policy
from beliefkit.framework.policies.controller import controller, setting
from beliefkit.framework.simulation import sampled
from beliefkit.framework.tabular import Model
from beliefkit.solvers.evaluation.controllers import controller_value
from beliefkit.solvers.evaluation.questioning import as_state_policy, history_value

MAX_STAGES = 10_000_000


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
    if (criterion.horizon or 0) > MAX_STAGES:
        raise ModelError(
            f"evaluating {criterion.horizon:,} stages one by one is past the limit of "
            f"{MAX_STAGES:,}; use a discount or average reward instead"
        )
    if (machine := controller(policy, tabular)) is not None:
        return controller_value(tabular, machine, criterion)

    trial = sampled(tabular, policy, criterion, 2)
    episodes = int(min(max(20_000 / (trial.steps.mean() + 1), 2), 1000))
    watched = list(
        (trial if episodes == 2 else sampled(tabular, policy, criterion, episodes)).episodes
    )
    if (value := history_value(tabular, policy, criterion, watched)) is not None:
        return value
    if tabular.kind == "mdp" and (table := as_state_policy(tabular, policy, criterion, watched)):
        return evaluate(tabular, table)

    sample = sampled(tabular, policy, criterion, 10 * episodes)
    unfinished = f", {sample.cut_short:,} of them cut short" if sample.cut_short else ""
    warnings.warn(
        f"this policy cannot be evaluated exactly: {sample.mean:.6g}, with standard error "
        f"{sample.standard_error:.2g}, is the mean of {10 * episodes:,} episodes{unfinished}",
        ApproximationWarning,
        stacklevel=2,
    )
    return sample.mean
