"""UCRL2 and KL-UCRL: follow the best policy of the best model that the data still allow."""

import math
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.learners.continuing.confidence import best_within_kl, best_within_l1, rank
from beliefkit.learners.continuing.course import Course, advance_inline
from beliefkit.learners.continuing.learner import (
    CompiledMind,
    ContinuingLearner,
    Kernels,
    MindMaker,
)
from beliefkit.learners.continuing.setting import (
    Counts,
    Setting,
    first_best,
    move_counts,
    scaled,
    setting_of,
)
from beliefkit.learners.registry import register
from beliefkit.learners.task import Task

STEPS, EPISODES, UNDER_WAY = range(3)
MOST_SWEEPS = 1_000_000


class Memory(NamedTuple):
    clock: Counts  # [STEPS, EPISODES, whether one is UNDER_WAY]
    visits: Counts  # [pair]
    most_visits: Counts  # [pair]: the episode ends rather than exceed these
    moves: Counts  # [pair, next state]
    earned: Floats  # [pair]: the sum of its scaled rewards
    policy: Indices  # [state]


class Optimist(NamedTuple):
    setting: Setting
    memory: Memory
    delta: float
    by_divergence: bool


@register("ucrl2")
class UCRL2(ContinuingLearner):
    """Optimism within L1 confidence sets (Jaksch, Ortner and Auer, 2010).

    `delta` is the chance that the sets miss the truth.
    """

    delta: float = Field(default=0.05, ge=1e-100, lt=1)  # less could overflow the radii
    known_rewards: bool = True

    by_divergence: ClassVar[bool] = False

    def minds(self, task: Task) -> MindMaker:
        return partial(_mind, setting_of(task, self.known_rewards), self.delta, self.by_divergence)


@register("kl-ucrl")
class KLUCRL(UCRL2):
    """Optimism within Kullback-Leibler confidence sets (Filippi, Cappé and Garivier, 2010)."""

    by_divergence: ClassVar[bool] = True


def _mind(setting: Setting, delta: float, by_divergence: bool, seed: int) -> CompiledMind:
    moves = move_counts(setting)
    clock, visits = np.zeros(3, np.int64), np.zeros(len(moves), np.int64)
    policy = setting.first_pair[:-1].copy()
    memory = Memory(clock, visits, visits.copy(), moves, np.zeros(len(moves)), policy)
    return CompiledMind(
        Kernels(_decide, _learn, _play), Optimist(setting, memory, delta, by_divergence)
    )


@kernel(_nrt=False)
def widths(states: int, actions: int, time: int, delta: float) -> tuple[float, float, float]:
    """After n visits the radii are sqrt(first / n) in L1, second / n in KL, and sqrt(third / n)
    around a mean reward."""
    log_time = math.log(max(2, time))
    level = math.log(2 * math.e * states * states * actions * log_time / delta)
    raised = level + 1 / log_time
    return (
        14 * states * math.log(2 * actions * time / delta),
        states * (level + math.log(raised) * (1 + 1 / raised)),
        3.5 * math.log(2 * states * actions * time / delta),
    )


@kernel(_nrt=True, forceinline=False)
def plan(optimist: Optimist) -> float:
    """Extended value iteration. Writes the policy, and gives the least gain it hopes for."""
    setting, memory, delta, by_divergence = optimist
    (pairs, states), time = memory.moves.shape, memory.clock[STEPS] + 1
    l1_width, kl_width, reward_width = widths(states, setting.actions, time, delta)
    seen, reward, worth = np.empty((pairs, states)), np.empty(pairs), np.empty(pairs)
    for pair in range(pairs):
        visits = max(1, memory.visits[pair])
        hoped = min(1.0, memory.earned[pair] / visits + math.sqrt(reward_width / visits))
        reward[pair] = setting.reward[pair] if setting.known[pair] else hoped
        for state in range(states):
            seen[pair, state] = memory.moves[pair, state] / visits
    values, row, order = np.empty(states), np.empty(states), np.empty(states, np.int32)
    for state in range(states):
        values[state], order[state] = 0.0, state
    least = 0.0
    for _ in range(MOST_SWEEPS):
        rank(values, order)
        best = order[states - 1]
        for pair in range(pairs):
            visits, future = memory.visits[pair], values[best]
            # An unvisited pair may lead anywhere, as may one whose L1 radius is 2 or more.
            if visits > (0.0 if by_divergence else l1_width / 4):
                if by_divergence:
                    best_within_kl(seen[pair], kl_width / visits, values, best, row)
                else:
                    best_within_l1(seen[pair], math.sqrt(l1_width / visits), order, row)
                future = 0.0
                for state in range(states):
                    future += row[state] * values[state]
            worth[pair] = reward[pair] + future
        least, most, top = np.inf, -np.inf, values[best]
        for state in range(states):
            pair = memory.policy[state] = first_best(setting.first_pair, state, worth)
            change, values[state] = worth[pair] - values[state], worth[pair] - top
            least, most = min(least, change), max(most, change)
        if not most - least >= 1 / math.sqrt(time):
            break
    return least


@kernel(_nrt=False, forceinline=True)
def _decide(optimist: Optimist, state: int) -> int:
    memory = optimist.memory
    pair = memory.policy[state]
    if not memory.clock[UNDER_WAY] or memory.visits[pair] >= memory.most_visits[pair]:
        plan(optimist)
        for each in range(len(memory.visits)):
            memory.most_visits[each] = memory.visits[each] + max(1, memory.visits[each])
        memory.clock[EPISODES] += 1
        memory.clock[UNDER_WAY] = 1
    return int(np.int64(memory.policy[state]))


@kernel(_nrt=False, forceinline=True)
def _learn(optimist: Optimist, state: int, pair: int, reward: float, following: int) -> None:
    memory = optimist.memory
    memory.moves[pair, following] += 1
    memory.visits[pair] += 1
    memory.earned[pair] += scaled(optimist.setting, reward)
    memory.clock[STEPS] += 1
    if memory.visits[pair] > memory.most_visits[pair]:  # only someone else's choice does this
        memory.clock[UNDER_WAY] = 0


@kernel(_nrt=False)
def _play(optimist: Optimist, course: Course, until: int) -> None:
    advance_inline(_decide, _learn, optimist, course, until)
