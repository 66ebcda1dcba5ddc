"""Comparing rules by simulating them with the same random numbers.

A run is charged its regret as the posterior expects it. That has the same mean over the prior as
the true candidate's regret, and far less noise.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from pydantic import Field

from beliefkit.framework.arrays import Floats
from beliefkit.learners.adaptive.plan import reachable_places
from beliefkit.learners.adaptive.rule import Rule, simulate
from beliefkit.learners.adaptive.stages import Episodes
from beliefkit.learners.episodic.information import Information, information_of
from beliefkit.learners.episodic.policies import policy_table
from beliefkit.learners.episodic.rules import IDPS
from beliefkit.learners.episodic.strategy import play_strategy
from beliefkit.learners.episodic.view import Analysis, View
from beliefkit.learners.learner import Batch
from beliefkit.learners.task import Task

SEED = 0x5EED0F7B1A15  # no experiment is likely to share it
WORK = 3e8  # entries of the evidence read in simulating one rule
FEWEST_RUNS, MOST_RUNS = 64, 1536
MOST_STAGES = 2_000  # that are simulated, over all episodes
MOST_HISTORIES = 1_000

Trial: TypeAlias = Callable[[Batch], Floats]  # -> [run, episode]: the regret of each episode


@dataclass(frozen=True, eq=False)
class Race:
    prior: Floats
    episodes: int
    played: int  # of the episodes; the rest are taken to cost as much as the last few
    runs: int

    @classmethod
    def within(cls, family: Episodes, episodes: int, effort: float) -> Self:
        evidence, work = family.evidence, len(family.prior) ** 2 / 4
        for n, live in enumerate(reachable_places(family)[1:]):
            stage = family.stages[n]
            outcomes = evidence.first_outcome[stage.first_situation + stage.first_pair]
            products = family.width if family.sees_state else family.optimum[n + 1].vectors.size
            reads = np.diff(evidence.first_entry[outcomes]) + np.diff(outcomes) * float(products)
            work += reads[live].mean() + 50
        affordable = effort * WORK / work
        longest = max(min(MOST_STAGES / len(family.stages), affordable / FEWEST_RUNS), 4)
        played = int(min(episodes, longest))
        runs = max(int(min(affordable / played, effort * MOST_RUNS)), FEWEST_RUNS)
        return cls(family.prior, episodes, played, runs)

    def winner(self, trials: Sequence[Trial], share: float = 1.0) -> int:
        """The first that is within a standard error of the least regret.

        A trial is dropped as soon as it is clearly behind.
        """
        alive, regrets = np.arange(len(trials)), np.zeros((len(trials), 0))
        for part in (1 / 4, 3 / 4):
            batch = self._batch(max(int(part * share * self.runs), 24), regrets.shape[1])
            regrets = np.hstack(
                [regrets, [self._total(trials[each](batch)) for each in alive.tolist()]]
            )
            behind = regrets - regrets[regrets.mean(axis=1).argmin()]
            lag, error = behind.mean(axis=1), behind.std(axis=1) / math.sqrt(behind.shape[1] - 1)
            error += 1e-9 * np.abs(regrets.mean(axis=1))  # rounding must not break a tie
            winner, close = int(alive[np.argmax(lag <= error)]), lag <= 3 * error
            alive, regrets = alive[close], regrets[close]
            if len(alive) == 1:
                break
        return winner

    def trial(self, rule: Rule) -> Trial:
        return lambda batch: simulate(rule, self.played, batch).expected

    def idps_trial(self, task: Task) -> Trial:
        histories = 4 * WORK / (self.runs * self.played * len(self.prior) ** 2)
        most = int(min(histories, MOST_HISTORIES))
        sketch = _Sketch(task.shared(policy_table), self.prior, task.family.groups, most)

        def trial(batch: Batch) -> Floats:
            watched = _WatchedIDPS()
            play_strategy(watched, sketch, self.played, batch)
            return np.transpose(watched.regrets)

        return trial

    def _batch(self, size: int, done: int) -> Batch:
        truth = np.searchsorted(self.prior.cumsum()[:-1], (np.arange(size) + 0.5) / size)
        return Batch(truth.astype(np.int32), np.arange(done, done + size, dtype=np.int32), SEED)

    def _total(self, regret: Floats) -> Floats:
        lately = regret[:, -math.ceil(self.played / 4) :].mean(axis=1)
        return np.asarray(regret.sum(axis=1) + (self.episodes - self.played) * lately)


class _WatchedIDPS(IDPS):
    regrets: list[Any] = Field(default_factory=list)  # [episode][run]

    def weights(self, view: View) -> Floats:
        weights = super().weights(view)
        self.regrets.append((weights * view.regret).sum(axis=1))
        return weights


@dataclass(frozen=True, eq=False, repr=False)
class _Sketch(Analysis):
    """Estimates information from so few histories that IDPS is cheap to simulate."""

    histories: int

    @cached_property
    def information(self) -> Information:
        return information_of(self.table, self.histories, self.histories)
