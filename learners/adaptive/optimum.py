"""What each candidate could earn from each stage on, if it were known to be true.

A solver needs to be right only where its own policy leads. A learner goes elsewhere too, so in a
POMDP the solver's alpha vectors are backed up again at the beliefs that any actions can reach.
"""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, SparseMatrix, starts
from beliefkit.framework.kernels import kernel
from beliefkit.framework.policies.vectors import VectorPolicy
from beliefkit.framework.tabular import Tabular
from beliefkit.learners.episodic.histories import merged
from beliefkit.solvers.bounds import StateBounds
from beliefkit.solvers.solution import Solution

WORK = 1e10  # multiplications, for all candidates
MOST_CELLS = 10_000_000  # in any one array


class Optimum(NamedTuple):
    """One stage's alpha vectors, discounted to the start of the episode."""

    first: Indices  # [place * candidates + candidate + 1]
    vectors: Floats  # [vector, hidden state]


def optimum_of(solutions: list[Solution]) -> tuple[list[Optimum], bool]:
    """For each stage and for the end, and whether they are exact wherever a learner can go."""
    model = solutions[0].model
    worths = model.discount ** np.arange(model.horizon or 0)
    count, states = len(solutions), len(model.states)
    if model.kind == "mdp":
        bounds = [each.bounds for each in solutions if isinstance(each.bounds, StateBounds)]
        # A bound is infinite only at a stage and state that cannot be reached.
        values = np.nan_to_num(np.stack([each.lower for each in bounds], axis=2), neginf=0.0)
        first = np.arange(states * count + 1, dtype=np.int32)
        layers = [
            Optimum(first, worth * values[n].reshape(-1, 1)) for n, worth in enumerate(worths)
        ]
        return [*layers, Optimum(first[: count + 1], np.zeros((count, 1)))], True
    sets, complete = zip(*(_vectors(each, WORK / count) for each in solutions), strict=True)
    layers = [
        Optimum(starts([len(own) for own in layer]), worth * np.concatenate(layer))
        for worth, layer in zip(worths, zip(*sets, strict=True), strict=True)
    ]
    return [*layers, Optimum(starts([1] * count), np.zeros((count, states)))], all(complete)


def step_rewards(model: Tabular, stage: int) -> Floats:
    """[pair]: expected, with the final reward in the last stage."""
    table = model.table(stage)
    if stage + 1 != model.horizon:
        return table.reward
    final = table.transition.matrix(len(model.states)) @ model.final_reward
    return np.asarray(table.reward + model.discount * final)


@kernel(_nrt=False)
def highest(optimum: Optimum, candidate: int, belief: Floats) -> float:
    """In a POMDP, the value of the candidate's part of the belief."""
    states, top = optimum.vectors.shape[1], -np.inf
    for vector in range(optimum.first[candidate], optimum.first[candidate + 1]):
        total = 0.0
        for state in range(states):
            total += optimum.vectors[vector, state] * belief[candidate * states + state]
        top = max(top, total)
    return top


def _vectors(solution: Solution, work: float) -> tuple[list[Floats], bool]:
    """The first stage keeps the solver's own, so that regret is measured from its value."""
    model, policy = solution.model, solution.policy
    assert isinstance(policy, VectorPolicy)
    layers = np.split(policy.alpha_vectors, policy.first_node[1:-1])
    last, signals = len(layers) - 1, len(model.observations)
    cells = len(model.actions) * signals * len(model.states)
    most = min(
        math.sqrt(min(work / (len(layers) * cells), MOST_CELLS / signals)), MOST_CELLS / cells
    )
    beliefs, complete = [model.start[None]], True
    for stage in range(last - 1):
        reached = _successors(model, stage, beliefs[-1])
        stride = math.ceil(len(reached) / max(most, 1))
        beliefs.append(reached[::stride])
        complete &= stride == 1
    if last > 0:
        layers[last] = step_rewards(model, last).reshape(len(model.states), -1).T
    for stage in range(last - 1, 0, -1):
        found = np.vstack(
            [layers[stage], _backed_up(model, stage, beliefs[stage], layers[stage + 1])]
        )
        layers[stage] = found[merged(found, np.zeros(len(found), np.int64))[0]]
    return layers, complete


def _dynamics(model: Tabular, stage: int, action: int) -> tuple[SparseMatrix, Floats]:
    """[state, next state] and [observation, next state]."""
    table, states = model.table(stage), len(model.states)
    assert table.emission is not None
    sights = table.emission.matrix(len(model.observations))[action * states : (action + 1) * states]
    return table.transition.matrix(states)[action :: len(model.actions)], sights.toarray().T


def _successors(model: Tabular, stage: int, beliefs: Floats) -> Floats:
    dynamics = (_dynamics(model, stage, action) for action in range(len(model.actions)))
    after = np.vstack([(beliefs @ moves)[:, None] * sights for moves, sights in dynamics])
    after = after[after.any(axis=2)]
    after /= after.sum(axis=1, keepdims=True)
    return np.asarray(after[merged(after, np.zeros(len(after), np.int64))[0]])


def _backed_up(model: Tabular, stage: int, beliefs: Floats, later: Floats) -> Floats:
    rewards, options = step_rewards(model, stage).reshape(len(model.states), -1).T, []
    for action, reward in enumerate(rewards):
        moves, sights = _dynamics(model, stage, action)
        predicted = beliefs @ moves
        ahead = sum(sight * later[(predicted * sight @ later.T).argmax(axis=1)] for sight in sights)
        options.append(reward + model.discount * ahead @ moves.T)
    best = (np.array(options) * beliefs).sum(axis=2).argmax(axis=0)
    return np.asarray(np.array(options)[best, np.arange(len(beliefs))])
