"""Choosing each step's action from the belief, for a batch of runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.learners.adaptive.plan import Plan
from beliefkit.learners.adaptive.stages import Episodes, Stage
from beliefkit.learners.episodic.environment import Environment
from beliefkit.learners.episodic.evidence import Evidence, advance, log_likelihoods
from beliefkit.learners.learner import ENVIRONMENT, Batch, Record
from beliefkit.learners.posterior import entropy, logarithm, updated

# No candidate's weight in a belief falls below this, so that its own filter is never lost.
TRACE = 1e-100
# No plan is needed with less doubt than this, and less than this share of its regret at stake.
SETTLED = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """Follows the plan where there is one. Elsewhere it minimises regret − price · information.

    Removing all doubt would save the regret of the best fixed policy in each episode to come.
    The price is that saving for each nat of doubt, over at most `patience` episodes.
    """

    family: Episodes
    episodes: int
    patience: float = 0.0
    plan: Plan | None = None


class Runs:
    """The beliefs of several runs, as they go through one episode together."""

    def __init__(self, rule: Rule, episode: int, posterior: Floats) -> None:
        family = rule.family
        self.rule, self.episode, self.stage = rule, episode, -1
        self.places = np.zeros(len(posterior), np.int32)  # [run]
        self.beliefs = np.zeros((len(posterior), family.width))  # [run, hidden]
        self.beliefs[:, :: family.evidence.hidden] = np.maximum(posterior, TRACE)
        stake = least_regret(family.shortfall, posterior)
        self._price = stake / np.maximum(entropy(posterior), TRACE)
        self._planned = np.zeros(0, np.intp)
        if rule.plan is not None and episode < len(rule.plan.later):
            matters = stake * (rule.episodes - episode) > SETTLED * rule.plan.regret
            self._planned = np.flatnonzero(matters | (posterior.max(axis=1) < 1 - SETTLED))

    def observe(self, outcomes: Indices, evidence: Evidence) -> None:
        """Move on to the next stage, the opening coming first. The outcomes are of `evidence`."""
        self.beliefs = _filter(evidence, outcomes, self.beliefs)
        self.stage += 1
        if self.rule.family.sees_state:
            self.places = evidence.signal[outcomes]

    def decide(self) -> tuple[Indices, Floats]:
        """Each run's action, and the regrets [run, action, candidate] of `Episodes.regrets`."""
        rule, family, planned = self.rule, self.rule.family, self._planned
        regrets = family.regrets(self.stage, self.places, self.beliefs)
        loss = np.einsum("rak->ra", regrets)
        unplanned = np.ones(len(loss), bool)
        if rule.plan is not None and len(planned):
            places, beliefs = self.places[planned], self.beliefs[planned]
            values = rule.plan.values(family, self.episode, self.stage, places, beliefs)
            complete = (np.isnan(values) == np.isnan(loss[planned])).all(axis=1)
            loss[planned[complete]], unplanned[planned[complete]] = -values[complete], False
        to_come = rule.episodes - self.episode - (self.stage + 1) / len(family.stages)
        price = self._price * min(rule.patience, to_come) * unplanned
        stage = family.stages[self.stage]
        return _cheapest(family.evidence, stage, self.places, self.beliefs, loss, price), regrets

    def situations(self, actions: Indices) -> Indices:
        return _situations(self.rule.family.stages[self.stage], self.places, actions)


class Course(NamedTuple):
    """What happened in a batch of runs, each [run, episode]."""

    regret: Floats  # under the true candidate
    expected: Floats  # the same, as the learner expected it step by step
    posterior: Floats  # of the true candidate, afterwards


def play(rule: Rule, batch: Batch) -> Record:
    course = simulate(rule, rule.episodes, batch)
    return Record(course.regret.cumsum(axis=1), course.posterior)


def simulate(rule: Rule, episodes: int, batch: Batch) -> Course:
    """The first `episodes` of the rule's."""
    family, runs = rule.family, np.arange(len(batch.truth))
    environment = Environment(family.evidence, batch.truth, batch.generator(ENVIRONMENT))
    log_posterior = np.tile(logarithm(family.prior), (len(runs), 1))
    course = Course(*np.zeros((3, len(runs), episodes)))

    def act(now: Runs) -> Indices:
        actions, regrets = now.decide()
        paid = regrets[runs, actions]
        weights = now.beliefs.reshape(*paid.shape, -1)[runs, batch.truth].sum(axis=1)
        course.regret[:, now.episode] += paid[runs, batch.truth] / weights
        course.expected[:, now.episode] += np.einsum("rk->r", paid)
        return actions

    for episode in range(episodes):
        log_posterior = play_episode(rule, episode, log_posterior, environment, act)
        course.posterior[:, episode] = np.exp(log_posterior[runs, batch.truth])
    return course


def play_episode(
    rule: Rule,
    episode: int,
    log_posterior: Floats,
    environment: Environment,
    act: Callable[[Runs], Indices],
) -> Floats:
    """The log posterior [run, candidate] after an episode whose actions come from `act`."""
    family, runs = rule.family, Runs(rule, episode, np.exp(log_posterior))
    outcomes = [environment.start()]
    for _ in family.stages:
        runs.observe(family.usable_outcome[outcomes[-1]], family.usable)
        outcomes.append(environment.step(runs.situations(act(runs))))
    return updated(log_posterior, log_likelihoods(family.evidence, np.stack(outcomes, axis=1)))


@kernel
def least_regret(shortfall: Floats, posterior: Floats) -> Floats:
    """[run]: of one episode under the best of the candidates' policies."""
    least = np.full(len(posterior), np.inf)
    for run in range(len(posterior)):
        for policy in range(len(shortfall)):
            regret = 0.0
            for k in range(len(shortfall)):
                regret += shortfall[policy, k] * posterior[run, k]
            least[run] = min(least[run], regret)
    return least


@kernel
def _filter(evidence: Evidence, outcomes: Indices, beliefs: Floats) -> Floats:
    states = evidence.hidden
    after = np.empty(beliefs.shape)
    for run in range(len(beliefs)):
        belief, total = after[run], 0.0
        advance(evidence, outcomes[run], beliefs[run], belief)
        for hidden in range(len(belief)):
            total += belief[hidden]
        for k in range(evidence.candidates):
            weight = 0.0
            for hidden in range(k * states, (k + 1) * states):
                weight += belief[hidden]
            if weight > 0:
                for hidden in range(k * states, (k + 1) * states):
                    belief[hidden] = belief[hidden] / weight * max(weight / total, TRACE)
    return after


@kernel
def _cheapest(
    evidence: Evidence, stage: Stage, places: Indices, beliefs: Floats, loss: Floats, price: Floats
) -> Indices:
    """The first action with the least loss plus price times the entropy that it leaves."""
    actions, after = np.zeros(len(places), np.int32), np.empty(beliefs.shape[1])
    for run in range(len(places)):
        least = np.inf
        for pair in range(stage.first_pair[places[run]], stage.first_pair[places[run] + 1]):
            cost = loss[run, stage.action[pair]]
            if price[run] > 0 and cost < least:
                situation = stage.first_situation + pair
                cost += price[run] * _entropy_left(evidence, situation, beliefs[run], after)
            if cost < least:
                least, actions[run] = cost, stage.action[pair]
    return actions


@kernel(inline="always")
def _entropy_left(evidence: Evidence, situation: int, belief: Floats, after: Floats) -> float:
    """Of the candidate, given the outcome of the situation."""
    left = 0.0
    for outcome in range(evidence.first_outcome[situation], evidence.first_outcome[situation + 1]):
        advance(evidence, outcome, belief, after)
        total = 0.0
        for hidden in range(len(after)):
            total += after[hidden]
        for k in range(evidence.candidates):
            weight = 0.0
            for hidden in range(k * evidence.hidden, (k + 1) * evidence.hidden):
                weight += after[hidden]
            if weight > 1e-30 * total:
                left -= weight * np.log(weight / total)
    return left


@kernel
def _situations(stage: Stage, places: Indices, actions: Indices) -> Indices:
    """-1 where the action is barred."""
    situations = np.full(len(places), -1, np.int32)
    for run in range(len(places)):
        for pair in range(stage.first_pair[places[run]], stage.first_pair[places[run] + 1]):
            if stage.action[pair] == actions[run]:
                situations[run] = stage.first_situation + pair
    return situations
