"""One run of an experiment: a learner's steps in the true model, and their regret."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Rows
from beliefkit.framework.kernels import kernel
from beliefkit.framework.sampling import Streams, draw, uniform
from beliefkit.framework.world import World, first_state
from beliefkit.learners.continuing.setting import Counts

STATE, TIME, MARK = range(3)
SLICE_SECONDS = 0.05


class Course(NamedTuple):
    world: World
    gap: Floats  # [pair]
    random: Streams  # one number a step, whatever the learner does
    times: Counts  # [mark]: when to record
    place: Counts  # [STATE, TIME, MARK]
    regret: Floats  # [mark + 1]: the running total is at the next mark
    log_weights: Floats  # [candidate]: the learner's own array, or empty if it has none
    recorded_weights: Floats  # [mark, candidate]


def course_of(
    world: World, gap: Floats, random: Streams, times: Counts, log_weights: Floats
) -> Course:
    place = np.array([first_state(world.start, random, 0), 0, 0], np.int64)
    regret, recorded = np.zeros(len(times) + 1), np.zeros((len(times), len(log_weights)))
    return Course(world, gap, random, times, place, regret, log_weights, recorded)


def complete(course: Course, play: Callable[[Course, int], None]) -> None:
    """Play in short slices, between which Ctrl-C is heard."""
    length, end = 1024, int(course.times[-1])
    while (time := int(course.place[TIME])) < end:
        began = perf_counter()
        play(course, min(time + length, end))
        length *= 4 if perf_counter() - began < SLICE_SECONDS else 1


def advance(
    decide: Callable[[Any, int], int],
    learn: Callable[[Any, int, int, float, int], None],
    mind: Any,
    course: Course,
    until: int,
) -> None:
    """Take steps up to the time `until`."""
    moves, rewards = course.world.transition, course.world.reward
    state, time, mark = course.place[STATE], course.place[TIME], course.place[MARK]
    total, by_pair = course.regret[mark], len(rewards) == len(course.gap)
    while time < until:
        pair = decide(mind, state)
        entry = _drawn_entry(moves, pair, course.random)
        following = int(np.int64(moves.column[entry]))
        learn(mind, state, pair, rewards[pair if by_pair else entry], following)
        state, time, total = following, time + 1, total + course.gap[pair]
        if time == course.times[mark]:
            course.regret[mark] = total
            for candidate in range(len(course.log_weights)):
                course.recorded_weights[mark, candidate] = course.log_weights[candidate]
            mark += 1
    course.place[STATE], course.place[TIME], course.place[MARK] = state, time, mark
    course.regret[mark] = total


# A kernel that is passed functions is cached on disk only if inlined where they are named.
advance_inline = kernel(inline="always")(advance)


@kernel(_nrt=False, forceinline=True)
def _drawn_entry(moves: Rows, pair: int, random: Streams) -> int:
    return draw(moves, pair, uniform(random, 0))
