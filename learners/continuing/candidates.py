"""The posterior over a family's candidates, one step at a time."""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.family import Family
from beliefkit.framework.kernels import kernel
from beliefkit.framework.sampling import Streams, uniform
from beliefkit.learners.continuing.setting import Setting, move_counts, reward_range
from beliefkit.learners.continuing.truth import gaps_of, scopes_of
from beliefkit.learners.posterior import logarithm
from beliefkit.learners.reward_matching import REWARD_ROUNDING, reward_noise
from beliefkit.learners.task import Task
from beliefkit.solvers.mdp.structure import first_pairs

REPORTED_ROUNDING = 1e-5  # a reward that was written down may have only six digits


class Candidates(NamedTuple):
    """Every array is empty where there is no family."""

    log_prior: Floats  # [candidate]
    log_start: Floats  # [state, candidate]; 0 where no candidate starts, which is then no evidence
    move: Indices  # [pair, next state]; move 0 stands for those that no candidate makes
    log_chance: Floats  # [move, candidate]
    paid: Floats  # [move, candidate]; empty unless rewards are evidence
    reward_noise: float
    reward: Floats  # [candidate, pair], scaled
    policy: Indices  # [candidate, state]: its best pair
    restart: Floats  # [candidate, state]: even chances over its own states


def candidates_of(task: Task, setting: Setting) -> Candidates:
    if not isinstance(task.source, Family):
        floats, indices = np.zeros((0, 0)), np.zeros((0, 0), np.int32)
        return Candidates(
            np.zeros(0), floats, indices, floats, floats, 0.0, floats, indices, floats
        )
    tables = [model.table() for model in task.models]
    cells = [(table.transition.owners(), table.transition.column) for table in tables]
    move = move_counts(setting).astype(np.int32)
    for own in cells:
        move[own] = 1
    move[move > 0] = np.arange(1, move.sum() + 1)
    chance, paid = np.zeros((2, move.max() + 1, len(tables)))
    for candidate, (table, own) in enumerate(zip(tables, cells, strict=True)):
        chance[move[own], candidate] = table.transition.weight
        paid[move[own], candidate] = table.entry_rewards()
    start = np.column_stack([model.start for model in task.models])
    start[~start[:, task.prior > 0].any(axis=1)] = 1
    scopes, rewards = np.array(task.shared(scopes_of)), np.array([t.reward for t in tables])
    # Where a candidate never goes, it has no gaps to choose by.
    merits = np.where(scopes[:, tables[0].state], -task.shared(gaps_of), rewards)
    low, span = reward_range(rewards)
    return Candidates(
        logarithm(task.prior),
        logarithm(start),
        move,
        logarithm(chance),
        paid if task.source.observe_rewards else np.zeros((0, 0)),
        reward_noise(paid),
        (rewards - low) / span,
        np.array([first_pairs(tables[0], merit) for merit in merits]),
        scopes / scopes.sum(axis=1, keepdims=True),
    )


@kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True)
def weigh(
    candidates: Candidates, log_weights: Floats, start: int, move: int, reward: float, out: Floats
) -> bool:
    """Write the log weights after a step, and say whether any is left.

    `start` is the state if this is the run's first step, and -1 after that.
    """
    highest, paid = -np.inf, candidates.paid
    reward = _meant(paid, move, reward) if len(paid) else reward
    rounding = REWARD_ROUNDING * abs(reward) + candidates.reward_noise
    for candidate in range(len(out)):
        weight = log_weights[candidate] + candidates.log_chance[move, candidate]
        if start >= 0:
            weight += candidates.log_start[start, candidate]
        if len(paid) and abs(paid[move, candidate] - reward) > rounding:
            weight = -np.inf
        out[candidate], highest = weight, max(highest, weight)
    return highest > -np.inf


@kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True)
def _meant(paid: Floats, move: int, reward: float) -> float:
    """The nearest reward that a candidate pays, if `reward` can be a rounding of it."""
    meant, distance = reward, REPORTED_ROUNDING * abs(reward)
    for candidate in range(paid.shape[1]):
        if abs(paid[move, candidate] - reward) < distance:
            meant, distance = paid[move, candidate], abs(paid[move, candidate] - reward)
    return meant


@kernel(_nrt=False)
def draw_candidate(log_weights: Floats, random: Streams, stream: int) -> int:
    """By the Gumbel trick, which needs no normalising."""
    drawn, highest = 0, -np.inf
    for candidate in range(len(log_weights)):
        score = log_weights[candidate] - math.log(-math.log(uniform(random, stream) + 2.0**-60))
        if score > highest:
            drawn, highest = candidate, score
    return drawn
