"""Thompson sampling with dynamic episodes (TSDE), and Double Thompson Sampling (DTS).

Each episode draws a model from the posterior. TSDE follows that model's best policy; DTS mixes it
into a list of earlier policies and draws from the list. An episode ends when it is one step longer
than the last, or when some pair's visits have more than doubled.
"""

import math
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import kernel
from beliefkit.framework.sampling import Streams, streams, uniform
from beliefkit.learners.continuing.candidates import (
    Candidates,
    candidates_of,
    draw_candidate,
    weigh,
)
from beliefkit.learners.continuing.course import Course, advance_inline
from beliefkit.learners.continuing.dirichlet import draw_rows
from beliefkit.learners.continuing.learner import (
    CompiledMind,
    ContinuingLearner,
    Kernels,
    MindMaker,
)
from beliefkit.learners.continuing.mixture import SLOTS, draw_slot, kept_share, mix, slot_of
from beliefkit.learners.continuing.setting import Counts, Setting, move_counts, setting_of
from beliefkit.learners.registry import register
from beliefkit.learners.task import Task
from beliefkit.solvers.mdp.bellman import Choices
from beliefkit.solvers.mdp.unichain import unichain_gain, unichain_policy_iteration

SMOOTHING = 1e-6  # spread over all states, so that every policy has a single gain
MODELS, POLICIES = range(2)  # random streams
STEPS, EPISODES, LENGTH, STEPS_LEFT = range(4)


class Memory(NamedTuple):
    clock: Counts  # [STEPS, EPISODES, and the episode's LENGTH so far and most STEPS_LEFT]
    visits: Counts  # [pair]
    most_visits: Counts  # [pair]: more than these end the episode
    moves: Counts  # [pair, next state]
    log_weights: Floats  # [candidate]
    best: Indices  # [state]: the best policy for the last model drawn
    policy: Indices  # [state]: the one being followed
    policies: Indices  # [slot, state]; TSDE has no slots
    weights: Floats  # [slot]
    random: Streams


class Sampler(NamedTuple):
    setting: Setting
    candidates: Candidates
    memory: Memory
    concentration: float
    drawn: Choices  # the last model drawn, with dense rows
    rows: Floats  # [pair, next state]: a view of its probabilities
    bias: Floats  # [state], scratch
    next_weights: Floats  # [candidate], scratch


@register("tsde")
class TSDE(ContinuingLearner):
    """Thompson sampling with dynamic episodes (Ouyang, Gagrani, Nayyar and Jain, 2017).

    Given a family it weighs the candidates. Given one model it has a Dirichlet prior on each row
    of transitions, with `concentration` on every next state.
    """

    concentration: float = Field(default=0.1, gt=0, le=1e12)

    slots: ClassVar[int] = 0

    def minds(self, task: Task) -> MindMaker:
        setting = setting_of(task)
        candidates = candidates_of(task, setting)
        return partial(SamplingMind, setting, candidates, self.concentration, self.slots)


@register("dts")
class DTS(TSDE):
    """Double Thompson Sampling (Shi, Wang, Yang, Zhang and Qu): draw a model, then a policy."""

    slots: ClassVar[int] = SLOTS


class SamplingMind(CompiledMind):
    def __init__(
        self, setting: Setting, candidates: Candidates, concentration: float, slots: int, seed: int
    ) -> None:
        moves, first = move_counts(setting), setting.first_pair[:-1]
        pairs, states = moves.shape
        memory = Memory(
            clock=np.array([0, 0, 1, 0], np.int64),
            visits=np.zeros(pairs, np.int64),
            most_visits=np.zeros(pairs, np.int64),
            moves=moves,
            log_weights=candidates.log_prior.copy(),
            best=first.copy(),
            policy=first.copy(),
            policies=np.tile(first, (slots, 1)),
            weights=np.zeros(slots),
            random=streams(seed, 2),
        )
        rows, columns = np.zeros(moves.shape), np.tile(np.arange(states, dtype=np.int32), pairs)
        dense = Rows(np.arange(pairs + 1, dtype=np.int32) * states, columns, rows.reshape(-1))
        drawn = Choices(setting.first_pair, setting.action, setting.reward.copy(), dense)
        scratch = (drawn, rows, np.zeros(states), candidates.log_prior.copy())
        sampler = Sampler(setting, candidates, memory, concentration, *scratch)
        super().__init__(Kernels(_decide, _learn, _play), sampler)

    @property
    def log_weights(self) -> Floats:
        return np.asarray(self.arrays.memory.log_weights)

    def admits(self, state: int, pair: int, reward: float, following: int) -> bool:
        return not len(self.log_weights) or _weigh(self.arrays, state, pair, reward, following)

    def decide(self, state: int) -> int:
        memory = self.arrays.memory
        return int(memory.policy[state]) if memory.clock[STEPS_LEFT] else super().decide(state)


@kernel(_nrt=False)
def smooth(rows: Floats) -> None:
    for pair in range(rows.shape[0]):
        for state in range(rows.shape[1]):
            rows[pair, state] = (1 - SMOOTHING) * rows[pair, state] + SMOOTHING / rows.shape[1]


@kernel(_nrt=False, no_cpython_wrapper=True)
def _take_model(candidates: Candidates, candidate: int, rows: Floats, reward: Floats) -> None:
    """Smoothed over the candidate's own states, since a run could be trapped in another's."""
    for pair in range(rows.shape[0]):
        reward[pair] = candidates.reward[candidate, pair]
        for state in range(rows.shape[1]):
            chance = math.exp(candidates.log_chance[candidates.move[pair, state], candidate])
            restart = candidates.restart[candidate, state]
            rows[pair, state] = (1 - SMOOTHING) * chance + SMOOTHING * restart


# Python wrappers for so many arrays are slow to compile: an experiment needs only that of `_play`.
@kernel(_nrt=True, no_cpython_wrapper=True)
def _begin_episode(sampler: Sampler, state: int) -> None:
    _, candidates, memory, concentration, drawn, rows, bias, log_weights = sampler
    clock, best, policies, weights = memory.clock, memory.best, memory.policies, memory.weights
    candidate, gain = -1, 0.0
    if len(log_weights):
        for each in range(len(log_weights)):
            start = candidates.log_start[state, each] if clock[STEPS] == 0 else 0.0
            log_weights[each] = memory.log_weights[each] + start
        candidate = draw_candidate(log_weights, memory.random, MODELS)
        for each in range(len(best)):
            best[each] = candidates.policy[candidate, each]
    else:
        draw_rows(memory.moves, concentration, memory.random, MODELS, rows)
        smooth(rows)
        gain = unichain_policy_iteration(drawn, 1.0, best, bias)
        if math.isnan(gain):
            raise ModelError("policy iteration did not settle on a model drawn from the posterior")
    followed = best
    if len(weights):
        own, kept = slot_of(policies, weights, best), 0.0
        if clock[EPISODES] and (own < 0 or weights[own] < 1):
            if candidate >= 0:
                _take_model(candidates, candidate, rows, drawn.reward)
                gain = unichain_gain(drawn, best, bias)
            listed = gain
            for slot in range(len(weights)):
                if weights[slot] > 0 and slot != own:
                    listed += weights[slot] * (unichain_gain(drawn, policies[slot], bias) - gain)
            kept = kept_share(listed, gain, clock[STEPS])
        mix(policies, weights, best, own, kept)
        followed = policies[draw_slot(weights, uniform(memory.random, POLICIES))]
    for each in range(len(best)):
        memory.policy[each] = followed[each]
    for pair in range(len(memory.visits)):
        memory.most_visits[pair] = 2 * memory.visits[pair]
    clock[STEPS_LEFT], clock[LENGTH] = clock[LENGTH] + 1, 0
    clock[EPISODES] += 1


@kernel(_nrt=False, inline="always")
def _decide(sampler: Sampler, state: int) -> int:
    if sampler.memory.clock[STEPS_LEFT] == 0:
        _begin_episode(sampler, state)
    return int(np.int64(sampler.memory.policy[state]))


@kernel(_nrt=False, inline="always")
def _weigh(sampler: Sampler, state: int, pair: int, reward: float, following: int) -> bool:
    candidates, memory = sampler.candidates, sampler.memory
    start, move = state if memory.clock[STEPS] == 0 else -1, candidates.move[pair, following]
    return weigh(candidates, memory.log_weights, start, move, reward, sampler.next_weights)


@kernel(_nrt=False, inline="always")
def _learn(sampler: Sampler, state: int, pair: int, reward: float, following: int) -> None:
    memory, clock = sampler.memory, sampler.memory.clock
    # In an experiment, only a truth with no prior weight can rule out every candidate.
    if len(memory.log_weights) and _weigh(sampler, state, pair, reward, following):
        for candidate in range(len(memory.log_weights)):
            memory.log_weights[candidate] = sampler.next_weights[candidate]
    memory.moves[pair, following] += 1
    memory.visits[pair] += 1
    clock[STEPS] += 1
    if clock[STEPS_LEFT]:
        clock[LENGTH] += 1
        doubled = memory.visits[pair] > memory.most_visits[pair]
        clock[STEPS_LEFT] = 0 if doubled else clock[STEPS_LEFT] - 1


@kernel(_nrt=False)
def _play(sampler: Sampler, course: Course, until: int) -> None:
    advance_inline(_decide, _learn, sampler, course, until)
