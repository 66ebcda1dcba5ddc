"""Thompson sampling with a Dirichlet posterior on each row of transitions."""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import kernel, wide
from beliefkit.framework.sampling import Streams, streams, uniform
from beliefkit.learners.continuing.algorithm import CompiledAlgorithm, Kernels
from beliefkit.learners.continuing.knowledge import Counts, Knowledge
from beliefkit.learners.continuing.rollout import Rollout, take_steps_inline
from beliefkit.learners.continuing.thompson.draws import MODELS, SMOOTHING, dense_model
from beliefkit.learners.continuing.thompson.gamma import large_gamma, small_gamma
from beliefkit.learners.continuing.thompson.mixture import Mixture, choose_policy, new_mixture
from beliefkit.learners.continuing.thompson.schedule import (
    STEPS,
    STEPS_LEFT,
    Schedule,
    begin_episode,
    count_step,
    new_schedule,
)
from beliefkit.learners.continuing.value_iteration import best_pair, relative_value_iteration
from beliefkit.solvers.mdp.bellman import Choices
from beliefkit.solvers.mdp.unichain import unichain_policy_iteration

GUESS_TOLERANCE = 1e-4


class DirichletSampler(NamedTuple):
    schedule: Schedule
    mixture: Mixture
    random: Streams
    moves: Counts  # [pair, next state]
    concentration: float
    spread: Floats  # [state]: even shares over the states that the prior allows a move to
    model: Choices  # the last one drawn
    bias: Floats  # [state], scratch
    q: Floats  # [pair], scratch


def start(knowledge: Knowledge, concentration: float, slots: int, seed: int) -> CompiledAlgorithm:
    pairs, states = knowledge.shape
    schedule, mixture = new_schedule(pairs), new_mixture(knowledge, slots)
    random, moves = streams(seed, 2), np.zeros((pairs, states), np.int64)
    sampler = DirichletSampler(
        schedule,
        mixture,
        random,
        moves,
        concentration,
        spread=knowledge.ordinary / knowledge.ordinary.sum(),
        model=dense_model(knowledge),
        bias=np.zeros(states),
        q=np.zeros(pairs),
    )
    saved = schedule._asdict() | mixture._asdict() | {"random": random, "moves": moves}
    return CompiledAlgorithm(Kernels(_decide, _learn, _play), sampler, saved, knowledge.first_pair)


@kernel(_nrt=False)
def draw_rows(
    moves: Counts, concentration: float, spread: Floats, random: Streams, rows: Floats
) -> None:
    """Fill `rows` [pair, next state] from Dirichlet(prior + moves), and smooth them.

    The prior is `concentration` wherever `spread` is positive, and 0 elsewhere.
    """
    (pairs, states), stream = moves.shape, wide(MODELS)
    for pair in range(pairs):
        total = 0.0
        for state in range(states):
            shape = moves[pair, state] + (concentration if spread[state] else 0.0)
            if shape >= 1:
                rows[pair, state] = large_gamma(shape, random, stream)
            else:
                rows[pair, state] = small_gamma(concentration, random, stream) if shape else 0.0
            total += rows[pair, state]
        while total < 1e-280:  # all underflowed; so slight a prior puts everything on one state
            state = wide(uniform(random, stream) * states)
            if spread[state]:
                rows[pair, state] = total = 1.0
        scale = (1 - SMOOTHING) / total
        for state in range(states):
            rows[pair, state] = scale * rows[pair, state] + SMOOTHING * spread[state]


@kernel(inline="always")
def _guess_policy(model: Choices, rows: Floats, mixture: Mixture, bias: Floats, q: Floats) -> None:
    """Give policy iteration a start that it need only confirm, if value iteration converges soon.

    A sweep for each state costs about as much as a few exact evaluations.
    """
    states = len(bias)
    for state in range(states):
        bias[state] = 0.0
    first_pair, _, reward, _ = model
    if relative_value_iteration(first_pair, reward, rows, GUESS_TOLERANCE, states, bias, q):
        for state in range(states):
            mixture.best[state] = best_pair(first_pair, state, q)


@kernel(inline="always")
def _plan_episode(sampler: DirichletSampler) -> None:
    schedule, mixture, random, moves, concentration, spread, model, bias, q = sampler
    rows = model.transition.weight.reshape(moves.shape)
    draw_rows(moves, concentration, spread, random, rows)
    _guess_policy(model, rows, mixture, bias, q)
    gain = unichain_policy_iteration(model, 1.0, mixture.best, bias, 1.0)
    if math.isnan(gain):
        raise ModelError("policy iteration did not settle on a model drawn from the posterior")
    choose_policy(mixture, model, gain, schedule.clock[STEPS], random, bias)
    begin_episode(schedule)


@kernel(_nrt=False, inline="always")
def _decide(sampler: DirichletSampler, state: int) -> int:
    if sampler.schedule.clock[STEPS_LEFT] == 0:
        _plan_episode(sampler)
    return wide(sampler.mixture.policy[state])


@kernel(_nrt=False, inline="always")
def _learn(
    sampler: DirichletSampler, state: int, pair: int, reward: float, next_state: int
) -> None:
    sampler.moves[pair, next_state] += 1
    count_step(sampler.schedule, pair)


@kernel(_nrt=False)
def _play(sampler: DirichletSampler, rollout: Rollout, until: int) -> None:
    take_steps_inline(_decide, _learn, sampler, rollout, until)
