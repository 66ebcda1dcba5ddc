"""An episode ends once it is a step longer than the last, or a pair's visits more than double."""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.kernels import kernel
from beliefkit.learners.continuing.knowledge import Counts

STEPS, EPISODES, LENGTH, STEPS_LEFT = range(4)


class Schedule(NamedTuple):
    clock: Counts  # [STEPS, EPISODES, this episode's LENGTH so far, its STEPS_LEFT at most]
    visits: Counts  # [pair]
    most_visits: Counts  # [pair]: more than these end the episode


def new_schedule(pairs: int) -> Schedule:
    clock = np.zeros(4, np.int64)
    clock[LENGTH] = 1
    return Schedule(clock, np.zeros(pairs, np.int64), np.zeros(pairs, np.int64))


@kernel(_nrt=False, no_cpython_wrapper=True)
def begin_episode(schedule: Schedule) -> None:
    clock, visits, most_visits = schedule
    for pair in range(len(visits)):
        most_visits[pair] = 2 * visits[pair]
    clock[STEPS_LEFT], clock[LENGTH] = clock[LENGTH] + 1, 0
    clock[EPISODES] += 1


@kernel(_nrt=False, no_cpython_wrapper=True, forceinline=True)
def count_step(schedule: Schedule, pair: int) -> None:
    clock, visits, most_visits = schedule
    visits[pair] += 1
    clock[STEPS] += 1
    if clock[STEPS_LEFT]:  # else it is a logged step, between episodes
        clock[LENGTH] += 1
        clock[STEPS_LEFT] = 0 if visits[pair] > most_visits[pair] else clock[STEPS_LEFT] - 1
