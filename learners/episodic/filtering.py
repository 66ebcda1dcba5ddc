"""Bayes' filter on the joint model. Each candidate keeps its own belief about the hidden state."""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, members, owners
from beliefkit.framework.kernels import inlined_kernel, kernel
from beliefkit.learners.episodic.joint_model import JointModel

_NEAR_UNDERFLOW = 1e-50


class Branches(NamedTuple):
    parent: Indices  # [branch]
    outcome: Indices  # [branch]
    beliefs: Floats  # [branch, belief], rows sum to 1
    chance: Floats  # [branch]: of the outcome, given the parent's belief


def initial_beliefs(joint: JointModel, weights: Floats) -> Floats:
    """[run, candidate] -> [run, belief]: before an episode, when all is in hidden state 0."""
    beliefs = np.zeros((len(weights), joint.belief_size))
    beliefs[:, :: joint.hidden_states] = weights
    return beliefs


@inlined_kernel
def outcomes_of(joint: JointModel, situation: int) -> range:
    return range(joint.first_outcome[situation], joint.first_outcome[situation + 1])


@inlined_kernel
def advance(joint: JointModel, outcome: int, before: Floats, after: Floats) -> None:
    """The belief after an outcome, not normalised: its sum is the outcome's probability."""
    for i in range(len(after)):
        after[i] = 0.0
    _accumulate(joint, joint.first_entry[outcome], joint.first_entry[outcome + 1], before, after)


@inlined_kernel
def _accumulate(joint: JointModel, first: int, end: int, before: Floats, after: Floats) -> None:
    for entry in range(np.uint32(first), np.uint32(end)):  # unsigned indices need no wrap-around
        source, target = np.uint32(joint.source[entry]), np.uint32(joint.target[entry])
        after[target] += joint.probability[entry] * before[source]


def branch(joint: JointModel, situations: Indices, beliefs: Floats) -> Branches:
    """Every outcome that can follow each belief [parent, belief] in its situation [parent]."""
    first, outcome = members(joint.first_outcome, situations)
    parent = owners(first)
    after, chance = update_beliefs(joint, outcome, beliefs, parent)
    possible = chance > 0
    return Branches(parent[possible], outcome[possible], after[possible], chance[possible])


def update_beliefs(
    joint: JointModel, outcomes: Indices, beliefs: Floats, parents: Indices, least: float = 0.0
) -> tuple[Floats, Floats]:
    """The belief after each outcome, from that of its parent, and the outcome's probability.

    A belief sums to 1, or is all 0 if its outcome is impossible. No candidate that is still
    possible gets less weight than `least`.
    """
    after, chances = np.empty((len(outcomes), joint.belief_size)), np.empty(len(outcomes))
    _update_beliefs(joint, outcomes, beliefs, parents, least, after, chances)
    return after, chances


@kernel
def _update_beliefs(
    joint: JointModel,
    outcomes: Indices,
    beliefs: Floats,
    parents: Indices,
    least: float,
    after: Floats,
    chances: Floats,
) -> None:
    states = joint.hidden_states
    for row in range(len(outcomes)):
        belief, total = after[row], 0.0
        advance(joint, outcomes[row], beliefs[parents[row]], belief)
        for i in range(len(belief)):
            total += belief[i]
        chances[row] = total
        for k in range(joint.candidates):
            weight = 0.0
            for i in range(k * states, (k + 1) * states):
                weight += belief[i]
            if weight > 0:
                divisor = total if weight > least * total else weight / least
                for i in range(k * states, (k + 1) * states):
                    belief[i] /= divisor


def log_likelihoods(joint: JointModel, outcomes: Indices, last: Indices | None = None) -> Floats:
    """[run, candidate], from an episode's `outcomes` [step, run].

    With `last`, a step is known only to be one of the outcomes from `outcomes` to `last`.
    """
    last = outcomes if last is None else last
    logs = np.zeros((outcomes.shape[1], joint.candidates))
    if joint.hidden_states == 1:
        _sum_logs(joint, outcomes, last, np.zeros(joint.candidates, np.int32), logs)
    else:
        belief, after = np.zeros((2, joint.belief_size))
        _forward_algorithm(joint, outcomes, last, belief, after, logs)
    return logs


@kernel
def _sum_logs(
    joint: JointModel, first: Indices, last: Indices, found: Indices, logs: Floats
) -> None:
    """With no hidden state, a step has one entry for each candidate that can produce it."""
    steps, runs = first.shape
    for run in range(runs):
        for step in range(steps):
            begin, end = joint.first_entry[first[step, run]], joint.first_entry[last[step, run] + 1]
            for entry in range(np.uint32(begin), np.uint32(end)):
                k = np.uint32(joint.source[entry])
                logs[run, k] += joint.log_probability[entry]
                found[k] += 1
        for candidate in range(joint.candidates):
            if found[candidate] < steps:
                logs[run, candidate] = -np.inf
            found[candidate] = 0


@kernel
def _forward_algorithm(
    joint: JointModel, first: Indices, last: Indices, belief: Floats, after: Floats, logs: Floats
) -> None:
    steps, runs = first.shape
    states = joint.hidden_states
    for run in range(runs):
        for i in range(len(belief)):
            belief[i] = 0.0
        for k in range(joint.candidates):
            belief[k * states] = 1.0
        for step in range(steps):
            begin, end = joint.first_entry[first[step, run]], joint.first_entry[last[step, run] + 1]
            _accumulate(joint, begin, end, belief, after)
            # Logarithms are slow, so they are taken only at the end and to prevent underflow.
            rescale = step + 1 == steps
            for i in range(len(belief)):
                belief[i], after[i] = after[i], 0.0
                rescale |= (belief[i] > 0) & (belief[i] < _NEAR_UNDERFLOW)
            if not rescale:
                continue
            for k in range(joint.candidates):
                total = 0.0
                for i in range(k * states, (k + 1) * states):
                    total += belief[i]
                if total == 0:
                    logs[run, k] = -np.inf
                    continue
                logs[run, k] += math.log(total)
                for i in range(k * states, (k + 1) * states):
                    belief[i] /= total
