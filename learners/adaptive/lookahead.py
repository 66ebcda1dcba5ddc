"""Choosing each step's action from the belief, for a batch of runs, and simulating that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.learners.adaptive.bamdp import BAMDP
from beliefkit.learners.adaptive.information_price import choose_by_price, regret_at_stake
from beliefkit.learners.adaptive.value_iteration import NO_PAIR, Plan, best_pairs
from beliefkit.learners.episodic.filtering import initial_beliefs, log_likelihoods, update_beliefs
from beliefkit.learners.episodic.joint_model import JointModel
from beliefkit.learners.episodic.simulator import Simulator
from beliefkit.learners.learner import ENVIRONMENT, Batch
from beliefkit.learners.posterior import bayes_update, entropy, logarithm

# A possible candidate keeps this much of a belief, so that its own filter never underflows.
LEAST_WEIGHT = 1e-100
# A run needs no plan with less doubt than this, and less than this share of the regret at stake.
SETTLED = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Lookahead:
    """Looks one step ahead: to the plan where there is one, else to the price of information."""

    problem: BAMDP
    episodes: int
    patience: int = 0  # the price counts the savings of at most so many episodes
    plan: Plan | None = None


class Decision(NamedTuple):
    pairs: Indices  # [run]
    regret: Floats  # [run, candidate]: V* − Q*


class Runs:
    """What several runs know, as they go through one episode together."""

    def __init__(self, lookahead: Lookahead, episode: int, posterior: Floats) -> None:
        problem, plan = lookahead.problem, lookahead.plan
        self.lookahead, self.episode = lookahead, episode
        self.stage = -1  # the opening
        self.visible = np.zeros(len(posterior), np.int32)  # [run]
        self.beliefs = initial_beliefs(problem.joint, np.maximum(posterior, LEAST_WEIGHT))
        stake = regret_at_stake(problem, posterior)
        self._unit_price = stake / np.maximum(entropy(posterior), LEAST_WEIGHT)
        self._plan = plan if plan is not None and episode in plan.later else None
        if self._plan is not None:
            matters = stake * (lookahead.episodes - episode) > SETTLED * self._plan.regret
            self._needs_plan = matters | (posterior.max(axis=1) < 1 - SETTLED)

    def observe(self, joint: JointModel, outcomes: Indices) -> None:
        """Move on to the next stage, given each run's outcome as `joint` numbers them."""
        runs = np.arange(len(outcomes), dtype=np.int32)
        self.beliefs, _ = update_beliefs(joint, outcomes, self.beliefs, runs, LEAST_WEIGHT)
        self.stage += 1
        if self.lookahead.problem.sees_state:
            self.visible = joint.signal.take(outcomes)

    def decide(self) -> Decision:
        lookahead, problem = self.lookahead, self.lookahead.problem
        stage, visible, beliefs = problem.stages[self.stage], self.visible, self.beliefs
        if self._plan is None:
            pairs = np.full(len(visible), NO_PAIR, np.int32)
        else:
            later = self._plan.later[self.episode][self.stage]
            pairs = best_pairs(problem.immediate, stage, later, visible, beliefs, self._needs_plan)
        regrets = problem.regrets(self.stage, visible, beliefs)
        episodes_left = lookahead.episodes - self.episode - (self.stage + 1) / len(problem.stages)
        price = self._unit_price * min(lookahead.patience, episodes_left)
        choose_by_price(problem, stage, visible, beliefs, regrets, price, pairs)
        rows = regrets.first_row + pairs - stage.first_pair.take(visible)
        return Decision(pairs, regrets.table.take(rows, axis=0))


class Trace(NamedTuple):
    """What happened in a batch of runs, each [episode, run]."""

    regret: Floats  # under the true candidate
    expected_regret: Floats  # as the learner expected it, step by step
    posterior: Floats  # of the true candidate, afterwards


def simulate(lookahead: Lookahead, episodes: int, batch: Batch) -> Trace:
    """The first `episodes` of `lookahead.episodes`."""
    problem, runs = lookahead.problem, len(batch.truth)
    simulator = Simulator(problem.joint, batch.truth, batch.generator(ENVIRONMENT))
    log_posterior = np.tile(logarithm(problem.prior), (runs, 1))
    truth_at = np.arange(runs) * len(problem.prior) + batch.truth  # in a flat [run, candidate]
    trace = Trace(*np.zeros((3, episodes, runs)))

    def act(now: Runs) -> Indices:
        pairs, regret = now.decide()
        trace.regret[now.episode] += regret.take(truth_at)
        expected = np.einsum("rk,rk->r", regret, problem.posterior(now.beliefs))
        trace.expected_regret[now.episode] += expected
        return pairs

    for episode in range(episodes):
        log_posterior = play_episode(lookahead, episode, log_posterior, simulator, act)
        trace.posterior[episode] = np.exp(log_posterior.take(truth_at))
    return trace


def play_episode(
    lookahead: Lookahead,
    episode: int,
    log_posterior: Floats,
    simulator: Simulator,
    act: Callable[[Runs], Indices],
) -> Floats:
    """The log posterior [run, candidate] after an episode whose pairs come from `act`."""
    problem, runs = lookahead.problem, Runs(lookahead, episode, np.exp(log_posterior))
    outcomes = [simulator.start()]
    for stage in problem.stages:
        runs.observe(problem.immediate, problem.immediate_outcome.take(outcomes[-1]))
        outcomes.append(simulator.step(stage.first_situation + act(runs)))
    return bayes_update(log_posterior, log_likelihoods(problem.joint, np.array(outcomes)))
