"""Exact evaluation of a policy that is Python code, by asking it what it would do."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.episode import Episode
from beliefkit.framework.policies.base import Policy
from beliefkit.framework.policies.controller import no_action_error
from beliefkit.framework.policies.states import StatePolicy
from beliefkit.framework.simulation import wants_rewards
from beliefkit.framework.tabular import Tabular

_MOST_HISTORIES = 20_000
_MOST_QUESTIONS = 2_000_000

# What the policy saw at each decision, as `act`'s arguments and the reward just paid.
_History = tuple[tuple[tuple[Any, ...], float | None], ...]


def history_value(
    model: Tabular, policy: Policy, criterion: Criterion, sample: Sequence[Episode]
) -> float | None:
    """Sum over every history. None if there are too many, or if the policy is seen to be random."""
    if criterion.horizon is None or criterion.horizon**2 > _MOST_QUESTIONS:
        return None
    if any(_answers(policy, _history_of(episode)) != episode.actions for episode in sample):
        return None
    told = wants_rewards(policy.start())
    level = list(_openings(model))
    total, asked = 0.0, 0
    for stage in range(criterion.horizon):
        table, weight = model.table(stage), criterion.discount**stage
        last = stage + 1 == criterion.horizon
        onward: dict[_History, dict[int, float]] = {}
        for history, masses in level:
            action = model.actions.position(_answers(policy, history)[-1])
            for state, mass in masses.items():
                pair = _pair(model, stage, state, action)
                total += weight * mass * table.reward[pair]
                for following, seen, reward, chance in _outcomes(model, stage, pair):
                    if last:
                        final = criterion.discount * model.final_reward[following]
                        total += weight * mass * chance * final
                    elif not model.terminal[following]:
                        held = onward.setdefault(
                            (*history, ((seen,), reward if told else None)), {}
                        )
                        held[following] = held.get(following, 0.0) + mass * chance
            asked += len(history)
            if len(onward) > _MOST_HISTORIES or asked > _MOST_QUESTIONS:
                return None
        level = list(onward.items())
    return float(total)


def as_state_policy(
    model: Tabular, policy: Policy, criterion: Criterion, sample: Sequence[Episode]
) -> StatePolicy | None:
    """The table of an MDP policy, if in every sampled step it acted on stage and state alone."""
    layers = criterion.horizon or 1
    choice = np.zeros((layers, len(model.states)), np.int32)
    pending = [(0, state, history) for history, masses in _openings(model) for state in masses]
    reached = {(0, state) for _, state, _ in pending}
    asked = 0
    for layer, state, history in pending:
        choice[layer, state] = action = model.actions.position(_answers(policy, history)[-1])
        if (asked := asked + len(history)) > _MOST_QUESTIONS:
            return None
        try:
            pair = _pair(model, layer, state, action)
        except ValueError:
            return None
        next_layer, past = (layer + 1, history) if criterion.horizon else (0, ())
        for following, seen, reward, _ in _outcomes(model, layer, pair):
            fresh = next_layer < layers and (next_layer, following) not in reached
            if fresh and not model.terminal[following]:
                reached.add((next_layer, following))
                pending.append(
                    (next_layer, following, (*past, ((seen,), reward if past else None)))
                )
    for episode in sample:
        for stage, (label, taken) in enumerate(
            zip(episode.states or (), episode.actions, strict=False)
        ):
            place = (stage if criterion.horizon else 0, model.states.position(label))
            if place not in reached or model.actions[choice[place]] != taken:
                return None
    return StatePolicy(model, criterion, choice)


def _openings(model: Tabular) -> Iterator[tuple[_History, dict[int, float]]]:
    live: Floats = model.start * ~model.terminal
    masses = {state: live[state] for state in np.flatnonzero(live).tolist()}
    if model.kind == "mdp":
        yield from (((((model.states[s],), None),), {s: mass}) for s, mass in masses.items())
    elif masses:
        yield (((), None),), masses


def _history_of(episode: Episode) -> _History:
    hidden = episode.observations is not None
    seen = [(label,) for label in (episode.observations if hidden else episode.states) or ()]
    steps = zip([()] * hidden + seen, [None, *(episode.rewards or ())], strict=True)
    return tuple(steps)[:-1]


def _answers(policy: Policy, history: _History) -> list[Any]:
    run = policy.start()
    told = wants_rewards(run)
    return [
        run.act(*seen, reward=reward) if told and reward is not None else run.act(*seen)
        for seen, reward in history
    ]


def _pair(model: Tabular, stage: int, state: int, action: int) -> int:
    table = model.table(stage)
    first = int(table.first_pair[state])
    allowed = table.action[first : table.first_pair[state + 1]].tolist()
    if action not in allowed:
        raise no_action_error(model, state)
    return first + int(allowed.index(action))


def _outcomes(model: Tabular, stage: int, pair: int) -> Iterator[tuple[int, Any, float, float]]:
    """Each next state, with what is then seen, the reward, and the probability of all three."""
    table = model.table(stage)
    moves, signals, realised = table.transition, table.emission, table.realised_reward
    for entry in range(moves.first[pair], moves.first[pair + 1]):
        state, chance = moves.column.item(entry), moves.weight.item(entry)
        reward = table.reward.item(pair) if realised is None else realised.item(entry)
        if signals is None:
            yield state, model.states[state], reward, chance
            continue
        row = table.action[pair] * len(model.states) + state
        for signal in range(signals.first[row], signals.first[row + 1]):
            seen = model.observations[signals.column[signal]]
            yield state, seen, reward, chance * signals.weight.item(signal)
