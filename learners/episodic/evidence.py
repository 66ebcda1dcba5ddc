"""What a learner can see in a step, and how likely each candidate makes it.

MDPs and POMDPs, with or without observed rewards, take one form here. A step starts in a
*situation* (MDP: a state-action pair; POMDP: an action) and has an *outcome*: a *signal* (MDP: the
next state; POMDP: the observation) and, if rewards are observed, a reward. What stays *hidden* is
nothing in an MDP and the state in a POMDP. The start of an episode is a step too, from situation 0.
"""

from typing import Any, NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.kernels import kernel
from beliefkit.framework.tabular import Tabular
from beliefkit.learners.task import Task

START = 0
REWARD_ROUNDING = 1e-12


class Evidence(NamedTuple):
    """Kernels accept it as is."""

    candidates: int
    hidden: int  # how many hidden values there are: 1 in an MDP
    signals: int
    first_situation: Indices  # [stage]: add the pair (MDP) or the action (POMDP)
    first_outcome: Indices  # [situation + 1]
    signal: Indices  # [outcome], ascending within a situation
    reward: Floats  # [outcome], ascending within a signal; 0 if rewards are not observed
    reward_noise: float  # see `alike`
    # The filter: an entry carries probability between two places, candidate * hidden + value.
    first_entry: Indices  # [outcome + 1]
    source: Indices  # [entry]
    target: Indices  # [entry]
    probability: Floats  # [entry]
    # The environment: the same numbers, in rows to draw from. See `move_row`.
    moves: Rows  # [row, signal * hidden + next hidden value]
    outcome: Indices  # [move]


class _Moves(NamedTuple):
    """One candidate's moves in one layer of situations, each [move], in order of rows."""

    situation: Indices
    before: Indices
    signal: Indices
    after: Indices
    probability: Floats
    reward: Floats


def evidence_of(task: Task) -> Evidence:
    family, model = task.family, task.models[0]
    hidden = len(model.states) if model.kind == "pomdp" else 1
    signals = len(model.observations) or len(model.states)
    stages, layer = layers(task)
    sizes = [1, *(len(model.table(stage).action) // hidden for stage in stages)]
    offset = starts(sizes)
    parts = [
        [_start(each), *(_step(each, stage, offset[1 + n]) for n, stage in enumerate(stages))]
        for each in task.models
    ]
    counts = [sum(len(part.signal) for part in own) for own in parts]
    candidate = np.repeat(np.arange(len(parts), dtype=np.int32), counts)
    flat = (part for own in parts for part in own)
    moves = _Moves(*(np.concatenate(column) for column in zip(*flat, strict=True)))
    shown = moves.reward if family.observe_rewards else np.zeros(len(candidate))

    key = moves.situation.astype(np.int64) * signals + moves.signal
    order = np.lexsort((shown, key)) if family.observe_rewards else np.argsort(key, kind="stable")
    noise = reward_noise(shown)
    opens = _opens_outcome(key[order], shown[order], noise)
    leaders = order[opens]
    outcome = np.empty(len(order), np.int32)
    outcome[order] = np.cumsum(opens) - 1
    row = (candidate * np.int64(offset[-1]) + moves.situation) * hidden + moves.before
    first_move = starts(np.bincount(row, minlength=len(parts) * int(offset[-1]) * hidden))
    return Evidence(
        candidates=len(parts),
        hidden=hidden,
        signals=signals,
        first_situation=offset[1 + layer],
        first_outcome=starts(np.bincount(moves.situation[leaders], minlength=offset[-1])),
        signal=moves.signal[leaders],
        reward=shown[leaders],
        reward_noise=noise,
        first_entry=starts(np.bincount(outcome)),
        source=(candidate * hidden + moves.before)[order],
        target=(candidate * hidden + moves.after)[order],
        probability=moves.probability[order],
        moves=Rows(first_move, moves.signal * hidden + moves.after, moves.probability),
        outcome=outcome,
    )


def layers(task: Task) -> tuple[Any, Any]:
    """The stages that need situations of their own, and which of them each stage uses."""
    horizon = task.models[0].horizon or 0
    like = np.arange(horizon) * any(model.staged for model in task.models)
    if task.family.observe_rewards and any(model.final_reward.any() for model in task.models):
        like[-1] = horizon - 1
    return np.unique(like, return_inverse=True)


def _start(model: Tabular) -> _Moves:
    state = np.flatnonzero(model.start).astype(np.int32)
    none = np.zeros_like(state)
    signal, after = (none, state) if model.kind == "pomdp" else (state, none)
    return _Moves(none + START, none, signal, after, model.start[state], np.zeros(len(state)))


def _step(model: Tabular, stage: int, offset: int) -> _Moves:
    table = model.table(stage)
    pair, (_, state, probability) = table.transition.owners(), table.transition
    reward = table.entry_rewards()
    if stage + 1 == model.horizon:
        reward = reward + model.final_reward[state]
    if table.emission is None:
        none = np.zeros_like(pair)
        return _Moves(offset + pair, none, state, none, probability, reward)
    heard = table.emission.matrix(len(model.observations))
    heard = heard[table.action[pair] * len(model.states) + state].tocoo()
    entry = heard.row
    moves = _Moves(
        offset + table.action[pair[entry]],
        table.state[pair[entry]],
        heard.col.astype(np.int32),
        state[entry],
        probability[entry] * heard.data,
        reward[entry],
    )
    order = np.argsort(moves.situation, kind="stable")
    return _Moves._make(column[order] for column in moves)


def _opens_outcome(key: Any, reward: Floats, noise: float) -> Any:
    """Which sorted moves differ in what is seen from the move before."""
    differs = (key[1:] != key[:-1]) | ~alike(reward[1:], reward[:-1], noise)
    return np.concatenate([[True], differs])


def reward_noise(rewards: Floats) -> float:
    """The size of what is left when rewards should cancel. Rare huge penalties do not count."""
    sizes = np.abs(rewards[rewards != 0])
    return 1e-14 * float(np.quantile(sizes, 0.25, method="higher")) if len(sizes) else 0.0


def alike(one: Any, other: Any, noise: float) -> Any:
    """Whether rewards are equal up to rounding."""
    return np.abs(one - other) <= noise + REWARD_ROUNDING * np.maximum(np.abs(one), np.abs(other))


@kernel(inline="always")
def move_row(evidence: Evidence, candidate: int, situation: int, hidden: int) -> int:
    situations = len(evidence.first_outcome) - 1
    return (candidate * situations + situation) * evidence.hidden + hidden


@kernel(inline="always")
def advance(evidence: Evidence, outcome: int, before: Floats, after: Floats) -> None:
    """One unnormalised step of every candidate's own filter; both vectors are over places."""
    for place in range(len(after)):
        after[place] = 0.0
    first, last = evidence.first_entry[outcome], evidence.first_entry[outcome + 1]
    for entry in range(np.uint32(first), np.uint32(last)):
        source, target = np.uint32(evidence.source[entry]), np.uint32(evidence.target[entry])
        after[target] += evidence.probability[entry] * before[source]


@kernel
def log_likelihoods(evidence: Evidence, outcomes: Indices) -> Floats:
    """[episode, candidate], from the outcomes [episode, step]."""
    candidates, hidden = evidence.candidates, evidence.hidden
    logs = np.zeros((len(outcomes), candidates))
    before, after = np.empty(candidates * hidden), np.empty(candidates * hidden)
    for episode in range(len(outcomes)):
        for place in range(len(before)):
            before[place] = 1.0 if place % hidden == 0 else 0.0
        for step in range(outcomes.shape[1]):
            advance(evidence, outcomes[episode, step], before, after)
            before, after = after, before
            fading = False
            for place in range(len(before)):
                fading |= (before[place] > 0) & (before[place] < 1e-50)
            # Logarithms are dear, so they wait for the end, or until underflow comes into sight.
            if fading or step + 1 == outcomes.shape[1]:
                _rescale(before, hidden, logs[episode])
    return logs


@kernel(inline="always")
def _rescale(filters: Floats, hidden: int, logs: Floats) -> None:
    """Move each candidate's total from its filter into its log-likelihood."""
    for candidate in range(len(logs)):
        total = 0.0
        for place in range(candidate * hidden, (candidate + 1) * hidden):
            total += filters[place]
        logs[candidate] += np.log(total)
        if total > 0:
            for place in range(candidate * hidden, (candidate + 1) * hidden):
                filters[place] /= total
