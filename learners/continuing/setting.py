"""What a continuing learner is told in advance: the allowed actions and the rewards."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Flags, Floats, Indices
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import kernel
from beliefkit.learners.continuing.truth import scopes_of
from beliefkit.learners.task import Task

Counts: TypeAlias = NDArray[np.int64]

TIE = 1e-12  # scaled values this close are equal, and the first action wins
PENALTY = 1e6  # a loss this many times the size of every ordinary reward
MOST_MOVES = 25_000_000


class Setting(NamedTuple):
    """Rewards are scaled, as (reward - low) / span, to [0, 1]; only a penalty lies below that."""

    first_pair: Indices  # [state + 1]
    action: Indices  # [pair]
    reward: Floats  # [pair], scaled; 1 where it is not known
    known: Flags  # [pair]: false where the reward has to be learnt from what is paid
    low: float
    span: float
    actions: int


def setting_of(task: Task, known_rewards: bool = True) -> Setting:
    """A reward on which the candidates disagree is never known."""
    task.shared(scopes_of)
    tables = [model.table() for model in task.models]
    first, rewards = tables[0], np.array([table.reward for table in tables])
    known = np.isclose(rewards, rewards[0], rtol=1e-14, atol=0).all(axis=0) & known_rewards
    paid = [table.entry_rewards()[~known[table.transition.owners()]] for table in tables]
    unavoidable = np.maximum.reduceat(rewards, first.first_pair[:-1], axis=1).min()
    low, span = reward_range(np.concatenate([rewards.ravel(), *paid]), float(unavoidable))
    scaled = np.where(known, (rewards[0] - low) / span, 1.0)
    actions = len(task.models[0].actions)
    return Setting(first.first_pair, first.action, scaled, known, low, span, actions)


def reward_range(rewards: Floats, unavoidable: float = np.inf) -> tuple[float, float]:
    """The low end and the span, without penalties, which would flatten all other differences.

    The low end is never above `unavoidable`.
    """
    values = np.unique(rewards)
    high = float(values[-1])
    above = np.maximum(np.abs(values[1:-1]), abs(high))
    penalties = np.flatnonzero(values[:-2] / PENALTY < -above)
    low = min(float(values[penalties[0] + 1 if len(penalties) else 0]), unavoidable)
    return low, high - low or abs(high) or 1.0


def move_counts(setting: Setting) -> Counts:
    """[pair, next state], all zero."""
    shape = (len(setting.action), len(setting.first_pair) - 1)
    if shape[0] * shape[1] > MOST_MOVES:
        raise ModelError(
            f"{shape[0]:,} state-action pairs and {shape[1]:,} states are too many moves to learn: "
            f"the limit is {MOST_MOVES:,}, except for optimistic-q"
        )
    return np.zeros(shape, np.int64)


@kernel(inline="always")
def scaled(setting: Setting, reward: float) -> float:
    return (reward - setting.low) / setting.span


@kernel(_nrt=False, forceinline=True)
def first_best(first_pair: Indices, state: int, values: Floats) -> int:
    """The state's first pair with the highest of `values` [pair]."""
    best = int(np.int64(first_pair[state]))
    for pair in range(best + 1, first_pair[state + 1]):
        if values[pair] > values[best] + TIE:
            best = pair
    return best
