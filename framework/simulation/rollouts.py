"""The loops that play episodes: a compiled one for a controller, and one for any Python policy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows
from beliefkit.framework.kernels import in_parallel, kernel, wide
from beliefkit.framework.policies.base import NOTHING, Policy, PolicyRun
from beliefkit.framework.policies.controller import Controller, no_action_error
from beliefkit.framework.simulation.sampling import Streams, draw, uniform
from beliefkit.framework.simulation.world import World, first_state, step, world_of
from beliefkit.framework.tabular.model import Tabular

# The columns of a trace. Row 0 holds the first state, and row t what the t-th step brought.
STATE, ACTION, OBSERVATION, REWARD = range(4)

_STEPS_PER_JOB = 1 << 22  # short enough that Ctrl-C is noticed


class Rules(NamedTuple):
    """When an episode stops, and how its rewards add up."""

    max_steps: int
    horizon: int  # -1 for none
    discount: float
    ended: Flags  # [state]: no reward can follow


class Rollouts(NamedTuple):
    returns: Floats  # [episode]
    steps: Indices  # [episode]
    trace: Callable[[int], Floats]  # episode -> [steps + 1, column]


def play_controller(
    model: Tabular, controller: Controller, rules: Rules, random: Streams
) -> Rollouts:
    """Keeps no steps: a trace is replayed from its episode's random stream."""
    world = world_of(model)
    returns, steps = np.zeros(len(random)), np.zeros(len(random), np.int32)

    def play(batch: slice) -> None:
        streams, no_trace = random[batch].copy(), np.zeros((0, 4))
        stuck = _play(world, controller, rules, streams, returns[batch], steps[batch], no_trace)
        if stuck >= 0:
            raise no_action_error(model, stuck)

    def replay(episode: int) -> Floats:
        trace, stream = np.zeros((steps[episode] + 1, 4)), random[[episode]]
        _play(world, controller, rules, stream, np.zeros(1), np.zeros(1, np.int32), trace)
        return trace

    size = max(1, _STEPS_PER_JOB // rules.max_steps)
    in_parallel(play, [slice(first, first + size) for first in range(0, len(random), size)])
    return Rollouts(returns, steps, replay)


@kernel
def _play(
    world: World,
    controller: Controller,
    rules: Rules,
    random: Streams,
    returns: Floats,
    steps: Indices,
    trace: Floats,  # of the one episode, or empty
) -> int:
    """Gives -1, or a state in which the policy had no allowed action."""
    for episode in range(len(random)):
        state = first_state(world.start, random, episode)
        node = _choose(controller.start, wide(0), random, episode)
        stage, total, weight = 0, 0.0, 1.0
        if len(trace):
            trace[0, STATE] = state
        while stage < rules.max_steps and not rules.ended[state]:
            row = node * controller.stride + state if controller.stride else node
            action = _choose(controller.choices, row, random, episode)
            if action < 0:
                return state
            following, observation, reward = step(world, stage, state, action, random, episode)
            if following < 0:
                return state
            state, node, stage = following, controller.successor[node, observation], stage + 1
            total += weight * reward
            weight *= rules.discount
            if stage == rules.horizon:
                total += weight * world.final_reward[state]
                reward += world.final_reward[state]
            if len(trace):
                trace[stage, STATE], trace[stage, ACTION] = state, action
                trace[stage, OBSERVATION], trace[stage, REWARD] = observation, reward
        returns[episode], steps[episode] = total, stage
    return -1


@kernel(forceinline=True)
def _choose(rows: Rows, row: int, random: Streams, stream: int) -> int:
    """A column drawn from the row, or -1 if it is empty. A sure one uses no random number."""
    entry, options = rows.first[row], rows.first[row + 1] - rows.first[row]
    if options > 1:
        entry = draw(rows, row, uniform(random, stream))
    return wide(rows.column[entry]) if options else -1


def play_python(model: Tabular, policy: Policy, rules: Rules, random: Streams) -> Rollouts:
    """Python code cannot be replayed, so its traces are kept."""
    world = world_of(model)
    played = [_ask(model, world, policy, rules, random, i) for i in range(len(random))]
    returns, traces = zip(*played, strict=True)
    steps = np.array([len(trace) - 1 for trace in traces], np.int32)
    return Rollouts(np.array(returns), steps, traces.__getitem__)


def _ask(
    model: Tabular, world: World, policy: Policy, rules: Rules, random: Streams, episode: int
) -> tuple[float, Floats]:
    """The return and the trace of one episode."""
    run, hidden = PolicyRun(policy), model.kind == "pomdp"
    state = first_state(world.start, random, episode)
    seen, reward = NOTHING if hidden else model.states[state], None
    trace, total, weight = [(state, 0, 0, 0.0)], 0.0, 1.0
    while (stage := len(trace) - 1) < rules.max_steps and not rules.ended[state]:
        action = model.actions.position(run.ask(seen, reward))
        following, observation, reward = step(world, stage, state, action, random, episode)
        if following < 0:
            raise no_action_error(model, state)
        state = following
        total += weight * reward
        weight *= rules.discount
        if stage + 1 == rules.horizon:
            total += weight * world.final_reward[state]
            reward += world.final_reward[state]
        trace.append((state, action, observation, reward))
        seen = model.observations[observation] if hidden else model.states[state]
    return total, np.array(trace)
