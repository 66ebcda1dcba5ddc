"""What a strategy is shown before an episode."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.families.family import Family
from beliefkit.framework.labels import Space
from beliefkit.framework.tabular.from_arrays import probability_vector
from beliefkit.learners.episodic.information_gain import (
    MOST_LISTED,
    MOST_SAMPLED,
    InformationTable,
    information_table,
)
from beliefkit.learners.episodic.policy_table import PolicyTable, policy_table
from beliefkit.learners.posterior import logarithm
from beliefkit.learners.task import Task

Array = TypeVar("Array", bound=np.ndarray[Any, Any])


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The tables behind a view. They hold no labels, so they can be sent to workers."""

    table: PolicyTable
    prior: Floats  # [candidate]
    groups: Indices  # [candidate]
    most_histories: int = MOST_LISTED  # of each policy, in the table of information gain

    @cached_property
    def information(self) -> InformationTable:
        most = self.most_histories
        return information_table(self.table, most, min(most, MOST_SAMPLED))


def analysis_of(task: Task) -> Analysis:
    return Analysis(task.shared(policy_table), task.prior, task.family.groups)


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """A batch of runs. Policy k is candidate k's optimal policy. The arrays are read-only."""

    _analysis: Analysis
    _log_posterior: Floats
    episode: int  # counted from 0
    episodes_left: int | None  # this one included; None for an agent that was not told

    @classmethod
    def of(
        cls, family: Family, posterior: Any, episode: int = 0, episodes_left: int | None = 1
    ) -> Self:
        """The view at given posteriors, [run, candidate], for trying out a strategy."""
        task = Task.of(family, "episodes")
        candidates = Space(task.names, "candidate")
        rows = [
            probability_vector(row, candidates, "a posterior") for row in np.atleast_2d(posterior)
        ]
        return cls(analysis_of(task), logarithm(np.array(rows)), episode, episodes_left)

    @property
    def log_posterior(self) -> Floats:
        """[run, candidate]: tells the very unlikely from the impossible."""
        return _read_only(self._log_posterior)

    @cached_property
    def posterior(self) -> Floats:
        """[run, candidate]"""
        return _read_only(np.exp(self._log_posterior))

    @cached_property
    def regret(self) -> Floats:
        """[run, policy]: the expected regret of one episode."""
        return _read_only(self.posterior @ self._analysis.table.regret.T)

    @cached_property
    def information(self) -> Floats:
        """[run, policy]: the expected information gain of one episode, in nats."""
        return _read_only(self._analysis.information.gain(self.posterior))

    @property
    def values(self) -> Floats:
        """[policy, candidate]: the expected return of one episode."""
        return _read_only(self._analysis.table.values)

    @property
    def groups(self) -> Indices:
        """[candidate]: its group in a hierarchy."""
        return _read_only(self._analysis.groups)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
