"""The `bayes-adaptive` learner, in experiments and in the field."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from beliefkit.framework.errors import ModelError
from beliefkit.framework.simulation.episode import Episode
from beliefkit.learners.adaptive.field_policy import AdaptivePolicy
from beliefkit.learners.adaptive.lookahead import Lookahead, simulate
from beliefkit.learners.adaptive.planning import best_lookahead
from beliefkit.learners.adaptive.saved_plans import is_made_for, pack, unpack
from beliefkit.learners.episodic.algorithms.idps import IDPS
from beliefkit.learners.episodic.strategy import StrategyAgent
from beliefkit.learners.learner import Batch, Learner, Player, Record, saved_array
from beliefkit.learners.registry import register
from beliefkit.learners.task import Task


@register("bayes-adaptive")
class BayesAdaptive(Learner):
    """Learns after every step, and weighs what any action would teach against the episodes left.

    `effort` scales the arithmetic and the memory that planning may use.
    """

    effort: Annotated[float, Field(gt=0, le=100)] = 1.0

    def player(self, task: Task) -> Player:
        lookahead = best_lookahead(task, task.prior, self.effort)
        return IDPS().player(task) if lookahead is None else partial(_play, lookahead)

    def agent(self, task: Task, seed: int) -> "AdaptiveAgent":
        if task.length is None:
            raise ModelError("bayes-adaptive plans for the episodes that remain: give episodes=")
        return AdaptiveAgent(self, task, seed)


def _play(lookahead: Lookahead, batch: Batch) -> Record:
    trace = simulate(lookahead, lookahead.episodes, batch)
    return Record(trace.regret.cumsum(axis=0).T, trace.posterior.T)


class AdaptiveAgent(StrategyAgent):
    """Plans at its first choice. It is a strategy's agent in case planning finds IDPS the best."""

    learner: BayesAdaptive

    def __init__(self, learner: BayesAdaptive, task: Task, seed: int) -> None:
        super().__init__(learner, task, seed)
        self._prior = np.array(task.prior)  # to plan for: the posterior when the episodes begin
        self._has_planned = False
        self._lookahead: Lookahead | None = None

    @property
    def _planned_episode(self) -> int:
        """Once the episodes are spent, each further one is played as the last."""
        return min(self.episode, (self.task.length or 1) - 1)

    def update(self, episode: Episode) -> None:
        super().update(episode)
        if self.episode == 0:
            self._prior, self._has_planned = self.posterior, False

    def _decide(self) -> Any:
        if not self._has_planned:
            self._lookahead = best_lookahead(self.task, self._prior, self.learner.effort)
            self._has_planned = True
        if self._lookahead is None:
            return self._policy_by(IDPS())
        return AdaptivePolicy(self.task, self._lookahead, self._planned_episode, self.posterior)

    def progress(self) -> dict[str, Any]:
        planning = (
            pack(self.task, self._lookahead, self._planned_episode) if self._has_planned else None
        )
        return {**super().progress(), "prior": self._prior.copy(), "planning": planning}

    def resume(self, progress: Mapping[str, Any]) -> None:
        prior = saved_array(progress["prior"], like=self._prior)
        if prior.min() < 0 or abs(prior.sum() - 1) > 1e-6:
            raise ValueError("the prior is not a distribution")
        super().resume(progress)
        planning = progress["planning"]
        self._prior, self._has_planned = prior, is_made_for(planning, self.task)
        if self._has_planned:
            self._lookahead = unpack(planning, self.task, self._planned_episode)
