"""The thesis's upper bound on Bayes regret, where its proof holds."""

import math

import numpy as np

from beliefkit.framework.criterion import valid_count
from beliefkit.framework.family import Family
from beliefkit.learners.episodic.evidence import alike, evidence_of, layers
from beliefkit.learners.episodic.rules import IDPS, IDPSOverPS, PosteriorSampling, PSOverPS
from beliefkit.learners.episodic.solutions import solutions_of
from beliefkit.learners.episodic.strategy import Strategy
from beliefkit.learners.episodic.view import analysis_of
from beliefkit.learners.learner import Learner
from beliefkit.learners.posterior import entropy
from beliefkit.learners.registry import lookup
from beliefkit.learners.task import Task

PROVED_FOR = (PosteriorSampling, IDPS, PSOverPS, IDPSOverPS)


def regret_bound(family: Family, episodes: int, learner: str | Learner = "idps") -> float | None:
    """R·√(episodes · candidates · entropy of the prior), where returns span at most R.

    None where no bound is proved: for other learners than `ps`, `idps`, `ps-ps` and `idps-ps`,
    if an episode's return cannot be told from what the learner sees, or if the candidates'
    policies or the information gain are only approximate.
    """
    task = Task.of(family, "episodes", valid_count(episodes, "episodes"))
    chosen = lookup(learner)
    if type(chosen) not in PROVED_FOR or not _return_is_seen(task):
        return None
    if not all(solution.converged for solution in task.shared(solutions_of)):
        return None
    assert isinstance(chosen, Strategy)
    if chosen.reads_information and not analysis_of(task).information.is_exact:
        return None
    uncertainty = len(task.models) * max(float(entropy(task.prior)), 0.0)
    return _span_of_returns(task) * math.sqrt(episodes * uncertainty)


def _return_is_seen(task: Task) -> bool:
    """Whether an episode's return is a function of what the learner sees, whoever is true."""
    first, evidence = task.models[0], task.shared(evidence_of)
    final = np.array([model.final_reward for model in task.models])
    final_is_known = np.ptp(final, axis=0 if first.kind == "mdp" else None).max() == 0
    if task.family.observe_rewards:
        # The final reward is shown in one sum with the last step's, but is discounted once more.
        return bool(first.discount == 1 or final_is_known)
    if first.kind == "pomdp" or not final_is_known:
        return False
    paid = np.concatenate(  # [move]
        [
            rewards
            for model in task.models
            for rewards in (
                np.zeros(np.count_nonzero(model.start)),
                *(model.table(stage).entry_rewards() for stage in layers(task)[0]),
            )
        ]
    )
    by_outcome = np.empty(len(evidence.signal))
    by_outcome[evidence.outcome] = paid
    return bool(alike(paid, by_outcome[evidence.outcome], noise=0.0).all())


def _span_of_returns(task: Task) -> float:
    """Terminal states pay 0 in the tables, so an early end is already counted."""
    steps = [
        table.entry_rewards()
        if table.unexplored is None
        else table.entry_rewards()[~table.unexplored[table.state[table.transition.owners()]]]
        for model in task.models
        for table in model.tables
    ]
    step_span = max(rewards.max() for rewards in steps) - min(rewards.min() for rewards in steps)
    final_span = np.ptp([model.final_reward for model in task.models])
    return float((task.models[0].horizon or 0) * step_span + final_span)
