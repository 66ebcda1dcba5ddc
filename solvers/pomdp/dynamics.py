"""A POMDP and its criterion as flat arrays, and the step from a belief to those that follow it.

A place is a state at a layer: `layer * states + state`. Beliefs are sparse rows over places, so
each knows its own stage, and one algorithm serves problems with and without a horizon.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import inner_kernel, kernel, wide
from beliefkit.solvers.problem import Problem

Array = TypeVar("Array", Floats, Indices)

MOST_VALUES = 20_000_000
USUAL_RUN = 50.0  # steps, for a problem that ends at no set time


class Dynamics(NamedTuple):
    reward: Floats  # [place, action]; the last layer of a horizon includes the final reward
    transition: Rows  # [first_row + state * actions + action, next state]
    emission: Rows  # [first_row + action * states + next state, observation]
    first_row: Indices  # [layer]
    following: Indices  # [layer] -> the next layer, or -1 after the last decision
    discount: float
    states: int
    observations: int


def dynamics_of(problem: Problem) -> Dynamics:
    model, horizon = problem.model, problem.criterion.horizon
    states, actions, layers = len(model.states), len(model.actions), horizon or 1
    if layers * states * actions > MOST_VALUES:
        raise ModelError(
            f"{model.name} is too large: stages × states × actions is "
            f"{layers * states * actions:,}, and the limit is {MOST_VALUES:,}"
        )
    discount = float(problem.criterion.discount)
    tables = model.tables[:layers]
    table_of = np.arange(layers) if model.staged else np.zeros(layers, int)
    reward = np.array([table.reward for table in tables])[table_of]
    following = np.zeros(1, np.int32)
    if horizon is not None:
        following = np.append(np.arange(1, layers), -1).astype(np.int32)
        last = model.table(layers - 1).transition
        reward[-1] += discount * last.sums(last.weight * model.final_reward[last.column])
    return Dynamics(
        reward.reshape(-1, actions),
        Rows.stacked([table.transition for table in tables]),
        Rows.stacked([table.emission for table in tables if table.emission is not None]),
        (table_of * states * actions).astype(np.int32),
        following,
        discount,
        states,
        len(model.observations),
    )


def foresight(dynamics: Dynamics) -> float:
    """About how many steps ahead matter."""
    discounted = 1 / (1 - dynamics.discount) if dynamics.discount < 1 else math.inf
    if dynamics.following[-1] < 0:
        return min(discounted, len(dynamics.following))
    return discounted if dynamics.discount < 1 else USUAL_RUN


def value_range(dynamics: Dynamics) -> tuple[Floats, Floats]:
    """[layer]: what every policy earns at least, and at most, from any state."""
    rewards = dynamics.reward.reshape(len(dynamics.following), -1)
    extremes = np.array([rewards.min(axis=1), rewards.max(axis=1)])
    if dynamics.following[-1] < 0:
        steps = 1  # each layer sums this many steps so far
        while steps < len(rewards):
            extremes[:, :-steps] += dynamics.discount**steps * extremes[:, steps:]
            steps *= 2
    elif dynamics.discount < 1:
        extremes /= 1 - dynamics.discount
    else:
        extremes[0] = np.where(extremes[0] < 0, -np.inf, 0)
        extremes[1] = np.where(extremes[1] > 0, np.inf, 0)
    return extremes[0], extremes[1]


def density(rows: Rows) -> float:
    """The mean number of entries in a row."""
    return len(rows.column) / (len(rows.first) - 1)


def every_row(rows: Rows) -> Indices:
    return np.arange(len(rows.first) - 1, dtype=np.int32)


def belief_row(belief: Floats) -> Rows:
    """One dense belief at the first layer."""
    held = np.flatnonzero(belief).astype(np.int32)
    return Rows(starts([len(held)]), held, belief[held])


class Outcomes(NamedTuple):
    """Room for `split` to work in, and its result."""

    joint: Rows  # [observation, next place]: the chance of both
    predicted: Floats  # [state], all zero between calls
    reached: Indices  # [state]


def room_for_outcomes(dynamics: Dynamics) -> Outcomes:
    entries = int(np.diff(dynamics.emission.first[:: dynamics.states]).max())
    first = np.zeros(dynamics.observations + 2, np.int32)
    joint = Rows(first, np.zeros(entries, np.int32), np.zeros(entries))
    return Outcomes(joint, np.zeros(dynamics.states), np.zeros(dynamics.states, np.int32))


@inner_kernel
def split(dynamics: Dynamics, beliefs: Rows, row: int, action: int, outcomes: Outcomes) -> float:
    """Fill `outcomes.joint` for one belief and action, and give the expected reward."""
    moves, sights, states = dynamics.transition, dynamics.emission, dynamics.states
    (first, column, weight), predicted, reached = outcomes
    layer = beliefs.column[beliefs.first[row]] // states
    base, after = dynamics.first_row[layer], dynamics.following[layer]
    reward, count = 0.0, 0
    for entry in range(beliefs.first[row], beliefs.first[row + 1]):
        place, held = beliefs.column[entry], beliefs.weight[entry]
        reward += held * dynamics.reward[place, action]
        if after < 0 or held < 1e-150:  # products of smaller chances would underflow
            continue
        pair = base + (place - layer * states) * dynamics.reward.shape[1] + action
        for move in range(moves.first[pair], moves.first[pair + 1]):
            state, chance = moves.column[move], held * moves.weight[move]
            if predicted[state] == 0 and chance > 1e-200:
                reached[count] = state
                count += 1
                predicted[state] = chance
            elif predicted[state] > 0:
                predicted[state] += chance
    # A counting sort by observation, whose cursors end up as the starts of the rows.
    for seen in range(len(first)):
        first[seen] = 0
    base += action * states
    for i in range(count):
        for sight in range(sights.first[base + reached[i]], sights.first[base + reached[i] + 1]):
            first[sights.column[sight] + 2] += 1
    for seen in range(2, len(first)):
        first[seen] += first[seen - 1]
    for i in range(count):
        state = reached[i]
        for sight in range(sights.first[base + state], sights.first[base + state + 1]):
            entry = first[sights.column[sight] + 1]
            first[sights.column[sight] + 1] = entry + 1
            column[entry] = after * states + state
            weight[entry] = max(predicted[state] * sights.weight[sight], 1e-300)
        predicted[state] = 0
    return reward


class Branches(NamedTuple):
    """The beliefs that can follow each of several choices of a belief and an action."""

    reward: Floats  # [choice]
    first: Indices  # [choice + 1]
    chance: Floats  # [branch]
    beliefs: Rows  # [branch, place]


def branches(dynamics: Dynamics, beliefs: Rows, rows: Indices, actions: Indices) -> Branches:
    room = room_for_outcomes(dynamics)
    reward, first, chance, ends, column, weight = _branches(dynamics, beliefs, rows, actions, room)
    count = first[-1]
    following = Rows(ends[: count + 1], column[: ends[count]], weight[: ends[count]])
    return Branches(reward, first, chance[:count], following)


@kernel
def _branches(
    dynamics: Dynamics, beliefs: Rows, rows: Indices, actions: Indices, outcomes: Outcomes
) -> tuple[Floats, Indices, Floats, Indices, Indices, Floats]:
    joint = outcomes.joint
    reward, first = np.empty(len(rows)), np.zeros(len(rows) + 1, np.int32)
    chance, ends = np.empty(len(rows)), np.zeros(len(rows) + 1, np.int32)
    column, weight = np.zeros(len(rows), np.int32), np.empty(len(rows))
    count = 0
    for i in range(len(rows)):
        reward[i] = split(dynamics, beliefs, wide(rows[i]), wide(actions[i]), outcomes)
        chance = with_room(chance, count + dynamics.observations)
        ends = with_room(ends, count + dynamics.observations + 1)
        entries = wide(ends[count] + joint.first[-1])
        column, weight = with_room(column, entries), with_room(weight, entries)
        for seen in range(dynamics.observations):
            total, end = 0.0, ends[count]
            for entry in range(joint.first[seen], joint.first[seen + 1]):
                total += joint.weight[entry]
            for entry in range(joint.first[seen], joint.first[seen + 1]):
                column[end], weight[end] = joint.column[entry], joint.weight[entry] / total
                end += 1
            if total > 0:
                chance[count], ends[count + 1] = total, end
                count += 1
        first[i + 1] = count
    return reward, first, chance, ends, column, weight


@kernel
def with_room(array: Array, size: int) -> Array:
    """`array`, or a longer copy if it is shorter than `size`."""
    if size <= len(array):
        return array
    longer = np.empty(2 * size, array.dtype)
    for i in range(len(array)):
        longer[i] = array[i]
    return longer
