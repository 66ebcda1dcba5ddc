"""The `bayes-adaptive` learner, in experiments and in the field."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from beliefkit.framework.arrays import Floats
from beliefkit.framework.criterion import valid_count
from beliefkit.framework.episode import Episode
from beliefkit.framework.errors import ModelError
from beliefkit.learners.adaptive.planner import best_rule
from beliefkit.learners.adaptive.policy import AdaptivePolicy
from beliefkit.learners.adaptive.rule import Rule, play
from beliefkit.learners.episodic.agent import EpisodicAgent
from beliefkit.learners.episodic.rules import IDPS
from beliefkit.learners.episodic.solutions import solutions_of
from beliefkit.learners.episodic.strategy import draw_policies
from beliefkit.learners.episodic.view import View, analysis_of
from beliefkit.learners.learner import Learner, Player, saved_array
from beliefkit.learners.registry import register
from beliefkit.learners.task import Task


@register("bayes-adaptive")
class BayesAdaptive(Learner):
    """Learns after every step, and weighs what any action would teach against the episodes left.

    `effort` scales the arithmetic and the memory that planning may use.
    """

    effort: Annotated[float, Field(gt=0, le=100)] = 1.0

    def player(self, task: Task) -> Player:
        rule = best_rule(task, task.prior, self.effort)
        return IDPS().player(task) if rule is None else partial(play, rule)

    def agent(self, task: Task, seed: int) -> "AdaptiveAgent":
        if task.length is None:
            raise ModelError("bayes-adaptive plans for the episodes that remain: give episodes=")
        return AdaptiveAgent(self, task, seed)


class AdaptiveAgent(EpisodicAgent):
    learner: BayesAdaptive

    def __init__(self, learner: BayesAdaptive, task: Task, seed: int) -> None:
        super().__init__(learner, task)
        self._seed = seed
        self._prior = np.array(task.prior)  # to plan for: the posterior when the episodes begin

    @cached_property
    def _rule(self) -> Rule | None:
        return best_rule(self.task, self._prior, self.learner.effort)

    def _plan_for(self, prior: Floats) -> None:
        if not np.array_equal(prior, self._prior):
            self._prior = prior
            vars(self).pop("_rule", None)

    def update(self, episode: Episode) -> None:
        super().update(episode)
        if self.episode == 0:
            self._plan_for(self.posterior)

    def _decide(self) -> Any:
        if self._rule is not None:
            episode = min(self.episode, self._rule.episodes - 1)
            return AdaptivePolicy(self.task, self._rule, episode, self.posterior)
        analysis = self.task.shared(analysis_of)
        view = View(analysis, self.log_posterior[None], self.episode, self.episodes_left)
        drawn = draw_policies(IDPS(), view, np.random.default_rng([self.episode, self._seed]))
        return self.task.shared(solutions_of)[drawn[0]].policy

    def progress(self) -> dict[str, Any]:
        return {**super().progress(), "seed": self._seed, "prior": self._prior.copy()}

    def resume(self, progress: Mapping[str, Any]) -> None:
        seed = valid_count(progress["seed"], "the saved seed", least=0)
        prior = saved_array(progress.get("prior", self.task.prior), like=self._prior)
        if prior.min() < 0 or abs(prior.sum() - 1) > 1e-6:
            raise ValueError("the prior is not a distribution")
        super().resume(progress)
        self._seed = seed
        self._plan_for(prior)
