"""A model's random steps, for anything that plays it out."""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows, joined
from beliefkit.framework.kernels import inlined_kernel, kernel, wide
from beliefkit.framework.simulation.sampling import (
    Streams,
    bisect,
    draw_quickly,
    running_totals,
    uniform,
)
from beliefkit.framework.tabular.model import Tabular


class World(NamedTuple):
    """The tables of every stage, end to end."""

    start: Floats  # [state], cumulative
    first_pair: Indices  # [table * states + state + 1]
    action: Indices  # [pair]
    transition: Rows  # [pair, next state]
    reward: Floats  # [pair], or [transition entry] where it depends on the move
    emission: Rows  # [(table * actions + action) * states + next state, observation]
    transition_totals: Floats  # `running_totals`
    emission_totals: Floats
    terminal: Flags  # [state]
    final_reward: Floats  # [state]
    actions: int
    staged: bool


def world_of(model: Tabular) -> World:
    tables = model.tables
    by_move = any(table.realised_reward is not None for table in tables)
    emissions = [table.emission for table in tables if table.emission is not None]
    transition = Rows.stacked([table.transition for table in tables])
    emission = Rows.stacked(emissions or [Rows.certain([])])
    start = model.start.cumsum()
    return World(
        start / start[-1],
        joined([table.first_pair for table in tables]),
        np.concatenate([table.action for table in tables]),
        transition,
        np.concatenate([table.entry_rewards() if by_move else table.reward for table in tables]),
        emission,
        running_totals(transition),
        running_totals(emission),
        model.terminal,
        model.final_reward,
        len(model.actions),
        model.staged,
    )


@kernel
def first_state(start: Floats, random: Streams, stream: int) -> int:
    return bisect(start, wide(0), len(start) - 1, uniform(random, stream))


@inlined_kernel
def find_pair(first_pair: Indices, actions: Indices, state: int, action: int) -> int:
    """-1 where the action is barred."""
    first = first_pair[state]
    pair: int = min(first + action, first_pair[state + 1] - 1)
    while pair > first and actions[pair] > action:
        pair -= 1
    return pair if actions[pair] == action else -1


@kernel(forceinline=True)
def step(
    world: World, stage: int, state: int, action: int, random: Streams, stream: int
) -> tuple[int, int, float]:
    """The next state, the observation (0 in an MDP) and the reward; state -1 if barred."""
    states, table = len(world.start), stage if world.staged else 0
    pair = find_pair(world.first_pair, world.action, table * states + state, action)
    if pair < 0:
        return -1, 0, 0.0
    entry = draw_quickly(world.transition, world.transition_totals, pair, uniform(random, stream))
    reward = world.reward[pair if len(world.reward) == len(world.action) else entry]
    following, observation = world.transition.column[entry], 0
    if len(world.emission.column):
        row = (table * world.actions + action) * states + following
        entry = draw_quickly(world.emission, world.emission_totals, row, uniform(random, stream))
        observation = world.emission.column[entry]
    return following, observation, reward
