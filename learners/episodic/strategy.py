"""Learners that play, in each episode, the optimal policy of one of the candidates."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.criterion import valid_count
from beliefkit.framework.errors import ModelError
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.learners.episodic.agent import EpisodicAgent
from beliefkit.learners.episodic.candidate import CandidatePolicy
from beliefkit.learners.episodic.environment import Environment
from beliefkit.learners.episodic.evidence import log_likelihoods
from beliefkit.learners.episodic.solutions import solutions_of
from beliefkit.learners.episodic.view import Analysis, View, analysis_of
from beliefkit.learners.learner import CHOICES, ENVIRONMENT, Batch, Learner, Player, Record
from beliefkit.learners.posterior import logarithm, updated
from beliefkit.learners.task import Task

WEIGHT_ROUNDING = 1e-6  # weights may come from a numerical solver, or in single precision


class Strategy(Learner):
    """Define `weights`, and the rest is done for you, in experiments and in the field."""

    # If True, the table behind `view.information` is built at once, and not again by each worker.
    reads_information: ClassVar[bool] = False

    @abstractmethod
    def weights(self, view: View) -> ArrayLike:
        """[run, policy]: for each run, the distribution that its next policy is drawn from."""

    def player(self, task: Task) -> Player:
        return partial(play_strategy, self, self._analyse(task), len(task.times))

    def agent(self, task: Task, seed: int) -> "StrategyAgent":
        return StrategyAgent(self, task, self._analyse(task), seed)

    def _analyse(self, task: Task) -> Analysis:
        analysis = task.shared(analysis_of)
        if self.reads_information:
            _ = analysis.information
        return analysis


def checked_weights(strategy: Strategy, view: View) -> Floats:
    given, source = strategy.weights(view), f"{type(strategy).__name__}.weights"
    try:
        weights = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise ModelError(f"{source} must give an array of numbers, not {given!r}") from None
    if weights.shape != view.log_posterior.shape:
        raise ModelError(
            f"{source} must give a distribution for each run, in the shape [run, policy] = "
            f"{view.log_posterior.shape}, not {weights.shape}"
        )
    with np.errstate(invalid="ignore"):
        totals = weights.sum(axis=1)
    valid = (np.abs(totals - 1) <= WEIGHT_ROUNDING) & (weights.min(axis=1) >= -1e-12)
    if not valid.all():
        run = int(valid.argmin())
        raise ModelError(
            f"{source} is not a distribution in episode {view.episode}: it gave {weights[run]}, "
            f"with sum {totals[run]:.9g} and least entry {weights[run].min():.9g}"
        )
    return np.maximum(weights, 0.0)


def draw_policies(strategy: Strategy, view: View, generator: np.random.Generator) -> Indices:
    cumulative = checked_weights(strategy, view).cumsum(axis=1)
    point = generator.random((len(cumulative), 1)) * cumulative[:, -1:]
    return np.asarray((cumulative[:, :-1] <= point).sum(axis=1))


def play_strategy(strategy: Strategy, analysis: Analysis, episodes: int, batch: Batch) -> Record:
    table, runs = analysis.table, np.arange(len(batch.truth))
    environment = Environment(table.evidence, batch.truth, batch.generator(ENVIRONMENT))
    choices = batch.generator(CHOICES)
    log_posterior = np.tile(logarithm(analysis.prior), (len(runs), 1))
    regret, log_truth = np.empty((2, len(runs), episodes))
    for episode in range(episodes):
        view = View(analysis, log_posterior, episode, episodes - episode)
        policy = draw_policies(strategy, view, choices)
        outcomes = table.play(table.controller[policy], environment)
        log_posterior = updated(log_posterior, log_likelihoods(table.evidence, outcomes))
        regret[:, episode] = table.regret[policy, batch.truth]
        log_truth[:, episode] = log_posterior[runs, batch.truth]
    return Record(regret.cumsum(axis=1), np.exp(log_truth))


class StrategyAgent(EpisodicAgent):
    learner: Strategy

    def __init__(self, learner: Strategy, task: Task, analysis: Analysis, seed: int) -> None:
        super().__init__(learner, task)
        self._analysis = analysis
        self._seed = seed  # each episode has its own stream, so this is all the random state
        self._choice = (-1, 0)  # an episode, and whose policy was drawn for it

    @property
    def view(self) -> View:
        """What the strategy sees now, as a batch of one run."""
        return View(self._analysis, self.log_posterior[None], self.episode, self.episodes_left)

    def _decide(self) -> Any:
        if self._choice[0] != self.episode:
            # An agent that is never saved after `choose` sees only logs, and must still draw anew.
            logs = (self._logs,) if self._logs else ()
            stream = np.random.SeedSequence([self.episode, self._seed], spawn_key=logs)
            generator = np.random.default_rng(stream)
            self._choice = self.episode, int(draw_policies(self.learner, self.view, generator)[0])
        policies: list[Any] = [solution.policy for solution in self.task.shared(solutions_of)]
        if isinstance(policy := policies[self._choice[1]], GraphPolicy):
            return CandidatePolicy.of(policy, policies, self.log_posterior)
        return policy

    def progress(self) -> dict[str, Any]:
        return {**super().progress(), "seed": self._seed, "choice": self._choice[1]}

    def resume(self, progress: Mapping[str, Any]) -> None:
        super().resume(progress)
        self._seed = valid_count(progress["seed"], "the saved seed", least=0)
        choice = range(len(self.task.models)).index(progress["choice"])
        self._choice = self.episode if self._has_chosen else -1, choice
