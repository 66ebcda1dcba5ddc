"""Posterior sampling and information-directed policy sampling, flat and in hierarchies."""

from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats
from beliefkit.learners.episodic.ratio import least_ratio, least_ratio_by_cvxpy
from beliefkit.learners.episodic.strategy import Strategy, StrategyAgent
from beliefkit.learners.episodic.view import View
from beliefkit.learners.posterior import normalised
from beliefkit.learners.registry import register
from beliefkit.learners.task import Task


@register("ps")
class PosteriorSampling(Strategy):
    """Plays each candidate's policy with the probability that the candidate is true."""

    def weights(self, view: View) -> Floats:
        return view.posterior


@register("greedy")
class Greedy(Strategy):
    """Plays the policy with the least expected regret."""

    def weights(self, view: View) -> Floats:
        return np.asarray(np.arange(len(view.values)) == view.regret.argmin(axis=1)[:, None], float)


@register("idps")
class IDPS(Strategy):
    """Information-directed policy sampling: the least squared regret for each nat gained."""

    reads_information = True

    solver: Literal["closed-form", "cvxpy"] = "closed-form"

    def weights(self, view: View) -> Floats:
        return self.minimise(view.regret, view.information)

    def agent(self, task: Task, seed: int) -> StrategyAgent:
        self.minimise(np.ones((1, 1)), np.ones((1, 1)))  # so the first decision loads no code
        return super().agent(task, seed)

    def minimise(self, regret: Floats, information: Floats) -> Floats:
        return (least_ratio_by_cvxpy if self.solver == "cvxpy" else least_ratio)(
            regret, information
        )


class Hierarchical(IDPS):
    """One rule picks a group, and one a policy in it. Both judge by the joint posterior."""

    upper: ClassVar[Literal["ps", "idps"]]
    lower: ClassVar[Literal["ps", "idps"]]

    def weights(self, view: View) -> Floats:
        labels, group = np.unique(view.groups, return_inverse=True)
        members = group[:, None] == np.arange(len(labels))  # [policy, group]
        within = np.empty(view.posterior.shape)
        for member in members.T:
            within[:, member] = self._within(view, np.flatnonzero(member))
        if self.upper == "ps":
            across = view.posterior @ members
        else:
            regret, information = within * view.regret, within * view.information
            across = self.minimise(regret @ members, information @ members)
        return np.asarray(across[:, group] * within)

    def _within(self, view: View, policies: NDArray[np.intp]) -> Floats:
        if self.lower == "idps":
            return self.minimise(view.regret[:, policies], view.information[:, policies])
        uniform = -np.log(len(policies))  # for a group that has been ruled out
        return np.exp(normalised(view.log_posterior[:, policies], otherwise=uniform))


@register("ps-ps")
class PSOverPS(Hierarchical):
    """Posterior sampling of a group, and then of a candidate in it."""

    upper, lower, reads_information = "ps", "ps", False


@register("idps-ps")
class IDPSOverPS(Hierarchical):
    """IDPS picks a group, and posterior sampling a candidate in it."""

    upper, lower = "idps", "ps"


@register("ps-idps")
class PSOverIDPS(Hierarchical):
    """Posterior sampling picks a group, and IDPS a policy in it."""

    upper, lower = "ps", "idps"


@register("idps-idps")
class IDPSOverIDPS(Hierarchical):
    """IDPS picks a group, and then a policy in it."""

    upper, lower = "idps", "idps"
