"""An episode in which nothing is hidden but the candidate, and each action has a known regret.

An MDP family is that already. In a POMDP family the places are histories, merged where every
candidate filters them alike. Observed rewards join the history at once, which can only help the
learner. But its regret is still V* − Q* at the belief that the observations alone give, so it
cannot use them to beat the optimal policy.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Indices, SparseMatrix, owners, starts
from beliefkit.learners.adaptive.optimum import highest
from beliefkit.learners.adaptive.stages import Episodes, episodes_of
from beliefkit.learners.episodic.evidence import START, Evidence
from beliefkit.learners.episodic.histories import merged
from beliefkit.learners.episodic.solutions import solutions_of
from beliefkit.learners.task import Task

MOST_OUTCOMES = 60_000  # of histories, in all stages
MOST_CELLS = 20_000_000  # in the filters of one stage


class OpenStage(NamedTuple):
    first_pair: Indices  # [place + 1]
    first_outcome: Indices  # [pair + 1]
    next_place: Indices  # [outcome]
    likelihood: Floats  # [outcome, candidate]
    regret: Floats  # [pair, candidate]


def unfolded(task: Task) -> list[OpenStage]:
    """Stages that start and end in a single place."""
    family = task.shared(episodes_of)
    return _states(family) if family.sees_state else _histories(task, family)


def _states(family: Episodes) -> list[OpenStage]:
    evidence, candidates = family.evidence, len(family.prior)
    likelihood = np.zeros((len(evidence.signal), candidates))
    np.add.at(likelihood, (owners(evidence.first_entry), evidence.source), evidence.probability)
    # Stages with the same outcomes share one array, so the grid interpolates for them once.
    rows = cache(lambda first, last: likelihood[first:last])
    stages = []
    for n, stage in enumerate((family.opening, *family.stages), start=-1):
        bounds = evidence.first_outcome[stage.first_situation :][: len(stage.action) + 1]
        regret = np.zeros((1, candidates))
        if n >= 0:
            places = np.arange(len(stage.first_pair) - 1, dtype=np.int32)
            regrets = family.regrets(n, places, np.ones((len(places), candidates)))
            regret = regrets[owners(stage.first_pair), stage.action]
        first, last = bounds[0], bounds[-1]
        onward = stage.next_place[first:last]
        stages.append(
            OpenStage(stage.first_pair, bounds - first, onward, rows(first, last), regret)
        )
    return stages


class _Branches(NamedTuple):
    """Every possible next step from some histories."""

    pair: Indices  # [branch]
    informed: Floats  # [branch, candidate, state]: the filter with rewards, times the likelihood
    blind: Floats  # [branch, candidate, state]: the same without rewards


def _histories(task: Task, family: Episodes) -> list[OpenStage]:
    candidates, states = len(family.prior), family.evidence.hidden
    start = (np.arange(family.width)[None] % states == 0) @ _operator(family.evidence, START)
    informed, blind = start, start  # [place, hidden]
    stages: list[OpenStage] = []
    revealed = False
    for n, stage in enumerate(family.stages):
        places = len(informed)
        regret = family.regrets(n, np.zeros(places, np.int32), blind).reshape(-1, candidates)
        bounds = family.evidence.first_outcome[stage.first_situation :][: family.actions + 1]
        branches, fan = _branches(family, bounds, informed, blind), int(bounds[-1] - bounds[0])
        pair, likelihood = branches.pair, branches.informed.sum(axis=2)
        both = np.hstack([_filters(branches.informed), _filters(branches.blind)])
        kept, next_place = merged(both, np.zeros(len(both), np.int64))
        room = MOST_CELLS / (2 * family.width * fan)  # for places
        if n + 1 == len(family.stages):
            next_place[:] = 0
        elif not revealed and len(kept) <= min(room, MOST_OUTCOMES / (len(family.stages) * fan)):
            informed, blind = (part.copy() for part in np.hsplit(both[kept], 2))
        else:
            # Too many histories: from here on the learner is shown the state and pays nothing.
            if not (revealed or family.optimum_is_exact):
                excess = _uncertified(task, n + 1, both[kept, family.width :])[next_place]
                np.subtract.at(regret, pair, likelihood * excess)
            if states > room:
                # Even that is too much, so it is shown the candidate and pays nothing ever again.
                return [*stages, _open(places, pair, 0 * next_place, 0 * likelihood, regret)]
            row, state = np.nonzero(branches.informed.any(axis=1))
            pair, next_place = pair[row], state.astype(np.int32)
            likelihood, revealed = branches.informed[row, :, state], True
            informed, blind = np.tile(np.eye(states), candidates), np.zeros((states, family.width))
        stages.append(_open(places, pair, next_place, likelihood, regret))
    return stages


def _open(
    places: int, pair: Indices, next_place: Indices, likelihood: Floats, regret: Floats
) -> OpenStage:
    first_pair = starts(np.full(places, len(regret) // places))
    first_outcome = starts(np.bincount(pair, minlength=len(regret)))
    return OpenStage(first_pair, first_outcome, next_place, likelihood, regret)


def _branches(family: Episodes, bounds: Indices, informed: Floats, blind: Floats) -> _Branches:
    """`bounds` holds the first outcome of each action."""
    outcomes = np.arange(bounds[0], bounds[-1])
    pair = (np.arange(len(informed))[:, None] * family.actions + owners(bounds)).ravel()
    informed = _advanced(family.evidence, outcomes, informed)
    blind = _advanced(family.usable, family.usable_outcome[outcomes], blind)
    possible = informed.any(axis=(1, 2))
    return _Branches(pair[possible], informed[possible], blind[possible])


def _operator(evidence: Evidence, outcome: int) -> SparseMatrix:
    """[hidden, next hidden]"""
    part = slice(*evidence.first_entry[outcome : outcome + 2])
    ends = evidence.source[part], evidence.target[part]
    width = evidence.candidates * evidence.hidden
    return sparse.csr_array((evidence.probability[part], ends), shape=(width, width))


def _advanced(evidence: Evidence, outcomes: Indices, filters: Floats) -> Floats:
    """[place * outcomes + outcome, candidate, state], not normalised."""
    after = np.stack([filters @ _operator(evidence, outcome) for outcome in outcomes], axis=1)
    return after.reshape(-1, evidence.candidates, evidence.hidden)


def _filters(weights: Floats) -> Floats:
    totals = weights.sum(axis=2, keepdims=True)
    return np.asarray(weights / np.where(totals > 0, totals, 1)).reshape(len(weights), -1)


def _uncertified(task: Task, stage: int, filters: Floats) -> Floats:
    """[place, candidate]: how much more than its vectors promise a candidate could still earn."""
    family, solutions = task.shared(episodes_of), task.shared(solutions_of)
    excess = np.zeros((len(filters), len(solutions)))
    for place, beliefs in enumerate(filters):
        for k, belief in enumerate(beliefs.reshape(len(solutions), -1)):
            if belief.any():
                upper = family.stages[stage].worth * solutions[k].bounds.at(belief, stage)[1]
                excess[place, k] = max(upper - highest(family.optimum[stage], k, beliefs), 0.0)
    return excess
