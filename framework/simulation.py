"""Playing a policy in a model."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices
from beliefkit.framework.criterion import MAX_HORIZON, Criterion, valid_count
from beliefkit.framework.episode import Episode
from beliefkit.framework.errors import ApproximationWarning, ModelError
from beliefkit.framework.kernels import in_parallel, kernel
from beliefkit.framework.policies.base import NOTHING, Policy, PolicyRun
from beliefkit.framework.policies.controller import (
    Controller,
    controller,
    no_action_error,
    setting,
)
from beliefkit.framework.sampling import Streams, draw, streams, uniform
from beliefkit.framework.tabular import Model, Tabular
from beliefkit.framework.world import World, first_state, step, world_of

MAX_EPISODES = 100_000_000
_NEGLIGIBLE_WEIGHT = 1e-9
_MOST_STEPS = 100_000
_AVERAGE_STEPS = 10_000
_STEPS_PER_JOB = 1 << 22  # short enough that Ctrl-C is noticed


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    returns: Floats  # [episode]: discounted sums, or means for average reward
    steps: Indices  # [episode]
    episodes: Sequence[Episode]
    cut_short: int = 0  # episodes that met our own limit on steps while rewards still mattered

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        count = len(self.returns)
        return float(self.returns.std(ddof=1) / math.sqrt(count)) if count > 1 else math.nan

    def __repr__(self) -> str:
        return (
            f"<Simulation: mean return {self.mean:.6g} ± {self.standard_error:.2g} "
            f"over {len(self.returns):,} episodes>"
        )


class _Rules(NamedTuple):
    most_steps: int
    horizon: int  # -1 for none
    discount: float
    ended: Flags  # [state]: no reward can follow


def simulate(
    model: Model,
    policy: Policy,
    episodes: int = 1000,
    max_steps: int | None = None,
    seed: int | None = 0,
    *,
    horizon: float | None = None,
    discount: float | None = None,
    average: bool = False,
) -> Simulation:
    """Sample episodes, under the criterion that the policy was solved for unless told otherwise.

    Without a horizon or `max_steps`, an episode runs until it ends or the discount has fallen to
    1e-9, for at most 100,000 steps; for average reward, 10,000 steps.
    """
    tabular, criterion = setting(model, policy, horizon, discount, average)
    seed = None if seed is None else valid_count(seed, "seed", least=0)
    result = sampled(tabular, policy, criterion, valid_episodes(episodes), max_steps, seed)
    if result.cut_short:
        warnings.warn(
            f"{result.cut_short:,} of {episodes:,} episodes had not ended after {_MOST_STEPS:,} "
            "steps, so their returns leave out what comes later; raise max_steps",
            ApproximationWarning,
            stacklevel=2,
        )
    return result


def valid_episodes(episodes: Any) -> int:
    if (count := valid_count(episodes, "episodes")) > MAX_EPISODES:
        raise ModelError(f"{count:,} episodes are past the limit of {MAX_EPISODES:,}")
    return count


def sampled(
    model: Tabular,
    policy: Policy,
    criterion: Criterion,
    episodes: int,
    max_steps: int | None = None,
    seed: int | None = 0,
) -> Simulation:
    random, rules = streams(seed, episodes), _rules(model, criterion, max_steps)
    world, machine = world_of(model), controller(policy, model)
    if machine is None:
        result = _ask(model, world, policy, rules, random)
    else:
        result = _play_all(model, world, machine, rules, random)
    if criterion.average:
        return replace(result, returns=result.returns / rules.most_steps)
    if max_steps is None and criterion.horizon is None:
        return replace(result, cut_short=int(np.count_nonzero(result.steps == _MOST_STEPS)))
    return result


def _rules(model: Tabular, criterion: Criterion, max_steps: int | None) -> _Rules:
    if max_steps is not None:
        most = min(valid_count(max_steps, "max_steps"), criterion.horizon or MAX_HORIZON)
    elif criterion.kind == "discounted":
        needed = math.log(_NEGLIGIBLE_WEIGHT) / math.log(max(criterion.discount, 1e-300))
        most = min(math.ceil(needed), _MOST_STEPS)
    else:
        most = criterion.horizon or (_AVERAGE_STEPS if criterion.average else _MOST_STEPS)
    ended = model.terminal
    if criterion.kind == "total":  # files mark their end only as a free loop
        table = model.table()
        first = table.transition.first
        idle = (np.diff(first) == 1) & (table.transition.column[first[:-1]] == table.state)
        ended = np.logical_and.reduceat(idle & (table.reward == 0), table.first_pair[:-1])
    return _Rules(most, criterion.horizon or -1, criterion.discount, ended)


def _play_all(
    model: Tabular, world: World, machine: Controller, rules: _Rules, random: Streams
) -> Simulation:
    returns, steps = np.zeros(len(random)), np.zeros(len(random), np.int32)

    def play(chosen: slice, trace: Floats) -> None:
        own = random[chosen].copy()
        if (stuck := _play(world, machine, rules, own, returns[chosen], steps[chosen], trace)) >= 0:
            raise no_action_error(model, stuck)

    def replay(index: int) -> Episode:
        trace, own = np.zeros((steps[index] + 1, 4)), random[[index]]
        _play(world, machine, rules, own, np.zeros(1), np.zeros(1, np.int32), trace)
        return _episode(model, trace.tolist())

    size = max(1, _STEPS_PER_JOB // rules.most_steps)
    jobs = [slice(first, first + size) for first in range(0, len(random), size)]
    in_parallel(lambda chosen: play(chosen, np.zeros((0, 4))), jobs)
    return Simulation(returns, steps, _Replays(replay, range(len(random))))


@kernel(_nrt=False)
def _play(
    world: World,
    machine: Controller,
    rules: _Rules,
    random: Streams,
    returns: Floats,
    steps: Indices,
    trace: Floats,  # [step + 1, (state, action, observation, reward)], or empty
) -> int:
    """Gives -1, or a state in which the policy had no allowed action."""
    choices = machine.choices
    for episode in range(len(random)):
        state, node = first_state(world.start, random, episode), machine.start
        stage, total, weight = 0, 0.0, 1.0
        if len(trace):
            trace[0, 0] = state
        while stage < rules.most_steps and not rules.ended[state]:
            row = node * machine.stride + state if machine.stride else node
            entry, options = choices.first[row], choices.first[row + 1] - choices.first[row]
            if options == 0:
                return state
            if options > 1:
                entry = draw(choices, row, uniform(random, episode))
            action: Any = np.int64(choices.column[entry])  # as from Python: one `step` serves both
            following, observation, reward = step(world, stage, state, action, random, episode)
            if following < 0:
                return state
            state, node, stage = following, machine.successor[node, observation], stage + 1
            total += weight * reward
            weight *= rules.discount
            if stage == rules.horizon:
                total += weight * world.final_reward[state]
                reward += world.final_reward[state]
            if len(trace):
                trace[stage, 0], trace[stage, 1] = state, action
                trace[stage, 2], trace[stage, 3] = observation, reward
        returns[episode], steps[episode] = total, stage
    return -1


def _ask(
    model: Tabular, world: World, policy: Policy, rules: _Rules, random: Streams
) -> Simulation:
    """For a policy that is Python code. It cannot be replayed, so its steps are kept."""
    played = [_ask_once(model, world, policy, rules, random, i) for i in range(len(random))]
    returns, traces = zip(*played, strict=True)
    return Simulation(
        np.array(returns),
        np.array([len(trace) - 1 for trace in traces], np.int32),
        _Replays(lambda index: _episode(model, traces[index].tolist()), range(len(random))),
    )


def _ask_once(
    model: Tabular, world: World, policy: Policy, rules: _Rules, random: Streams, episode: int
) -> tuple[float, Floats]:
    """The return, and the trace."""
    run, hidden = PolicyRun(policy), model.kind == "pomdp"
    state = first_state(world.start, random, episode)
    seen, reward = NOTHING if hidden else model.states[state], None
    trace, total, weight = [(state, 0, 0, 0.0)], 0.0, 1.0
    while (stage := len(trace) - 1) < rules.most_steps and not rules.ended[state]:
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


def _episode(model: Tabular, trace: list[list[float]]) -> Episode:
    hidden = model.kind == "pomdp"
    return Episode(
        actions=[model.actions[int(row[1])] for row in trace[1:]],
        states=[model.states[int(row[0])] for row in trace],
        observations=[model.observations[int(row[2])] for row in trace[1:]] if hidden else None,
        rewards=[row[3] for row in trace[1:]],
    )


@dataclass(frozen=True, eq=False, repr=False)
class _Replays(Sequence[Episode]):
    """Episodes that are put into labels only when asked for."""

    build: Callable[[int], Episode]
    indices: range

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.indices[index]
        return [*map(self.build, chosen)] if isinstance(chosen, range) else self.build(chosen)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes>"
