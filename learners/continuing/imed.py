"""IMED-RL: take the action against which there is the least evidence."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import kernel
from beliefkit.learners.continuing.course import Course, advance_inline
from beliefkit.learners.continuing.learner import (
    CompiledMind,
    ContinuingLearner,
    Kernels,
    MindMaker,
)
from beliefkit.learners.continuing.setting import (
    TIE,
    Counts,
    Setting,
    first_best,
    move_counts,
    scaled,
    setting_of,
)
from beliefkit.learners.registry import register
from beliefkit.learners.task import Task

TOLERANCE = 1e-3
MOST_SWEEPS = 3000


class Memory(NamedTuple):
    visits: Counts  # [pair]
    rows: Floats  # [pair, next state]: observed shares, with one more visit spread over all states
    rewards: Floats  # [pair], scaled: known, or the mean so far
    least_visits: Floats  # [state]: its actions with fewer stay out of the bias
    bias: Floats  # [state], at most 0


class Estimates(NamedTuple):
    setting: Setting
    memory: Memory
    worth: Floats  # [pair], scratch


@register("imed-rl")
class IMEDRL(ContinuingLearner):
    """Indexed minimum empirical divergence (Pesquerel and Maillard, 2022), for ergodic models."""

    def minds(self, task: Task) -> MindMaker:
        return partial(_mind, setting_of(task))


def _mind(setting: Setting, seed: int) -> CompiledMind:
    pairs, states = move_counts(setting).shape
    visits, rows = np.zeros(pairs, np.int64), np.full((pairs, states), 1 / states)
    memory = Memory(visits, rows, setting.reward.copy(), np.zeros(states), np.zeros(states))
    return CompiledMind(
        Kernels(_decide, _learn, _play), Estimates(setting, memory, np.zeros(pairs))
    )


@kernel(_nrt=False, forceinline=False)
def divergence(row: Floats, bias: Floats, shortfall: float, room: float) -> float:
    """The supremum over 0 <= x < 1 / room of the mean of ln(1 - x * (bias - shortfall))."""
    low, high = 0.0, (1 - 1e-12) / max(room, TIE)
    x, tried_end = 0.0, False
    for _ in range(100):
        slope = curvature = 0.0
        for state in range(len(row)):
            term = (shortfall - bias[state]) / (1 + x * (shortfall - bias[state]))
            slope, curvature = slope + row[state] * term, curvature + row[state] * term * term
        low, high = (x, high) if slope > 0 else (low, x)
        if high <= low or slope * slope <= 1e-14 * curvature:
            break
        x += slope / curvature
        if not low < x < high:
            x, tried_end = (low + high) / 2 if tried_end else high, True
    total = 0.0
    for state in range(len(row)):
        total += row[state] * math.log1p(x * (shortfall - bias[state]))
    return max(total, 0.0)


@kernel(_nrt=False, forceinline=False, fastmath={"reassoc", "contract"})
def _expected(rows: Floats, pair: int, bias: Floats) -> float:
    total = 0.0
    for state in range(len(bias)):
        total += rows[pair, state] * bias[state]
    return total


@kernel(_nrt=False, forceinline=True)
def _decide(estimates: Estimates, state: int) -> int:
    setting, (visits, rows, rewards, _, bias), worth = estimates
    pairs, most = range(np.int64(setting.first_pair[state]), setting.first_pair[state + 1]), -np.inf
    for pair in pairs:
        if visits[pair] == 0 and setting.reward[pair] >= 0:  # a known penalty need not be tried
            return pair
        worth[pair] = min(rewards[pair], 1.0) + _expected(rows, pair, bias)
        most = max(most, worth[pair])
    for pair in pairs:
        if worth[pair] >= most - TIE:
            worth[pair] = -math.log(max(1, visits[pair]))
        elif setting.reward[pair] < 0:
            worth[pair] = -np.inf
        else:
            evidence = divergence(rows[pair], bias, most - min(rewards[pair], 1.0), 1 - most)
            worth[pair] = -visits[pair] * evidence - math.log(visits[pair])
    return first_best(setting.first_pair, state, worth)


@kernel(_nrt=False, forceinline=True)
def _learn(estimates: Estimates, state: int, pair: int, reward: float, following: int) -> None:
    setting, (visits, rows, rewards, least_visits, _), _ = estimates
    visits[pair] += 1
    share = 1 / (visits[pair] + 1)
    for each in range(rows.shape[1]):
        rows[pair, each] *= 1 - share
    rows[pair, following] += share
    if not setting.known[pair]:
        rewards[pair] += (scaled(setting, reward) - rewards[pair]) / visits[pair]
    least_visits[state] = max(least_visits[state], math.log(visits[pair]) ** 2)
    _settle_bias(estimates)


@kernel(_nrt=False, forceinline=False)
def _settle_bias(estimates: Estimates) -> None:
    """Value iteration from the last bias, over the actions that have been tried enough."""
    setting, (visits, rows, rewards, least_visits, bias), worth = estimates
    for _ in range(MOST_SWEEPS):
        for state in range(len(bias)):
            for pair in range(np.int64(setting.first_pair[state]), setting.first_pair[state + 1]):
                worth[pair] = -np.inf
                if visits[pair] >= least_visits[state]:
                    worth[pair] = rewards[pair] + _expected(rows, pair, bias)
        least, most, top = np.inf, -np.inf, -np.inf
        for state in range(len(bias)):
            value = worth[first_best(setting.first_pair, state, worth)]
            least, most = min(least, value - bias[state]), max(most, value - bias[state])
            bias[state], top = value, max(top, value)
        for state in range(len(bias)):
            bias[state] -= top
        if not most - least >= TOLERANCE:
            return


@kernel(_nrt=False)
def _play(estimates: Estimates, course: Course, until: int) -> None:
    advance_inline(_decide, _learn, estimates, course, until)
