"""Other rewards on the same transitions."""

import copy
import inspect
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.declaring.signatures import takes_stage
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import show
from beliefkit.framework.tabular import Tabular
from beliefkit.solvers.problem import AtMost


def with_rewards(model: Tabular, rewards: Sequence[Floats], final_share: float = 1.0) -> Tabular:
    """A copy that pays `rewards[stage][pair]`, or `rewards[0][pair]` at every stage."""
    other = copy.copy(model)
    other.tables = tuple(
        replace(model.table(stage), reward=reward, realised_reward=None)
        for stage, reward in enumerate(rewards)
    )
    other.staged = model.staged or len(rewards) > 1
    other.final_reward = final_share * model.final_reward
    return other


def costs_of(constraint: AtMost, model: Tabular) -> list[Floats]:
    """[stage][pair], with one stage if all are alike. Nothing is spent in a terminal state."""
    if not isinstance(constraint, AtMost) or not callable(constraint.cost):
        raise ModelError(f"a constraint is AtMost(function, limit), not {constraint!r}")
    if not isinstance(constraint.limit, Real) or not float(constraint.limit) > -math.inf:
        raise ModelError(f"the limit on {name_of(constraint)} cannot be {constraint.limit!r}")
    by_stage = takes_stage(constraint.cost)
    try:
        inspect.signature(constraint.cost).bind(None, None, **({"stage": 0} if by_stage else {}))
    except TypeError:
        raise ModelError(
            f"{name_of(constraint)} must take (state, action), or (state, action, stage) "
            "with the last named so"
        ) from None
    if by_stage and model.horizon is None:
        raise ModelError(f"{name_of(constraint)} depends on the stage, so it needs a horizon")
    stages = model.horizon if by_stage and model.horizon else len(model.tables)
    return [_costs(constraint, model, t, {"stage": t} if by_stage else {}) for t in range(stages)]


def name_of(constraint: AtMost) -> str:
    name = getattr(constraint.cost, "__name__", "<lambda>")
    return "the cost" if name == "<lambda>" else name


def _costs(constraint: AtMost, model: Tabular, stage: int, keywords: dict[str, int]) -> Floats:
    table = model.table(stage)
    idle = model.terminal if table.unexplored is None else model.terminal | table.unexplored
    costs = np.zeros(len(table.reward))
    pairs = np.flatnonzero(~idle[table.state])
    asked = zip(
        pairs.tolist(), table.state[pairs].tolist(), table.action[pairs].tolist(), strict=True
    )
    for pair, state, action in asked:
        cost = constraint.cost(model.states[state], model.actions[action], **keywords)
        if not isinstance(cost, float | int | np.bool_ | Real) or not math.isfinite(cost):
            raise ModelError(
                f"{name_of(constraint)} is {cost!r} for state {show(model.states[state])}, action "
                f"{show(model.actions[action])}{f' at stage {stage}' * bool(keywords)}; "
                "a constrained cost must be a finite number"
            )
        costs[pair] = cost
    return costs
