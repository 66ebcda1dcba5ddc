"""Optimistic Q-learning: a discounted problem stands in for the average, and no model is kept."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import kernel
from beliefkit.learners.continuing.course import Course, advance_inline
from beliefkit.learners.continuing.learner import (
    CompiledMind,
    ContinuingLearner,
    Kernels,
    MindMaker,
)
from beliefkit.learners.continuing.setting import Counts, Setting, first_best, scaled, setting_of
from beliefkit.learners.registry import register
from beliefkit.learners.task import Task


class Memory(NamedTuple):
    visits: Counts  # [pair]
    estimates: Floats  # [pair]
    ceilings: Floats  # [pair]: the lowest that the estimate has been


class QTables(NamedTuple):
    setting: Setting
    memory: Memory
    horizon: float
    bonus: float


@register("optimistic-q")
class OptimisticQ(ContinuingLearner):
    """Model-free optimism (Wei, Jafarnia-Jahromi, Luo, Sharma and Jain, 2020).

    The discount is 1 - 1 / horizon, and the n-th visit adds bonus * sqrt(horizon / n).
    """

    horizon: float = Field(default=100, ge=1, allow_inf_nan=False)
    bonus: float = Field(default=1, ge=0, allow_inf_nan=False)

    def minds(self, task: Task) -> MindMaker:
        return partial(_mind, setting_of(task), self.horizon, self.bonus)


def _mind(setting: Setting, horizon: float, bonus: float, seed: int) -> CompiledMind:
    ceilings = horizon + np.minimum(setting.reward, 0)  # a known penalty need not be tried
    memory = Memory(np.zeros(len(ceilings), np.int64), ceilings.copy(), ceilings)
    return CompiledMind(Kernels(_decide, _learn, _play), QTables(setting, memory, horizon, bonus))


@kernel(_nrt=False, forceinline=True)
def _decide(tables: QTables, state: int) -> int:
    return first_best(tables.setting.first_pair, state, tables.memory.ceilings)


@kernel(_nrt=False, forceinline=True)
def _learn(tables: QTables, state: int, pair: int, reward: float, following: int) -> None:
    setting, (visits, estimates, ceilings), horizon, bonus = tables
    visits[pair] += 1
    target = setting.reward[pair] if setting.known[pair] else scaled(setting, reward)
    target += (1 - 1 / horizon) * ceilings[_decide(tables, following)]
    target += bonus * math.sqrt(horizon / visits[pair])
    estimates[pair] += (horizon + 1) / (horizon + visits[pair]) * (target - estimates[pair])
    ceilings[pair] = min(ceilings[pair], estimates[pair])


@kernel(_nrt=False)
def _play(tables: QTables, course: Course, until: int) -> None:
    advance_inline(_decide, _learn, tables, course, until)
