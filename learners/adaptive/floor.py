"""A lower bound on the Bayes regret of every learner.

Each step here helps the learner, so the bound stays true: it is told which group the true
candidate is in, it is charged for the first episodes only if there are very many, and its
posterior is spread over a grid by evidence that it gets for nothing.
"""

from collections.abc import Sequence

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.criterion import valid_count
from beliefkit.framework.family import Family
from beliefkit.learners.adaptive.grid import least_regret, point_count
from beliefkit.learners.adaptive.stages import Episodes, episodes_of
from beliefkit.learners.adaptive.unfolding import OpenStage, unfolded
from beliefkit.learners.task import Task

WORK = 4e9  # interpolation weights read for the final bound
TRIAL_SHARE = 1 / 16  # of that, for each size of group that is tried
MOST_WEIGHTS = 16_000_000  # that are stored
MOST_NODES = 4_000_000
MOST_DIVISIONS = 512
MOST_STAGES = 50_000  # over all groups and episodes
GROUP_SIZES = (2, 3, 4, 6, 8, 12, 16)
ROUNDING = 1e-9


def regret_floor(family: Family, episodes: int) -> float:
    """A number that no learner's Bayes regret over `episodes` is below.

    It is close to the least possible regret for up to four candidates, and looser for more.
    """
    task = Task.of(family, "episodes", valid_count(episodes, "episodes"))
    arrays = task.shared(episodes_of)
    possible = int(np.count_nonzero(arrays.prior))
    if possible == 1:
        return 0.0
    stages, episodes = unfolded(task), task.length or 1
    confusion = _confusion(arrays, stages, episodes)
    sizes = sorted({min(size, possible) for size in GROUP_SIZES} | {min(possible, GROUP_SIZES[-1])})
    partitions = [_partition(confusion, arrays.prior, size) for size in sizes]
    trials = [_bound(stages, arrays.prior, groups, episodes, TRIAL_SHARE) for groups in partitions]
    # Larger groups have coarser grids, so they gain more from the whole budget.
    chosen = max(np.flatnonzero(np.array(trials) >= 0.9 * max(trials)))
    final = _bound(stages, arrays.prior, partitions[chosen], episodes, 1.0)
    return max(final, *trials) * (1 - ROUNDING)


def _bound(
    stages: Sequence[OpenStage], prior: Floats, groups: list[Indices], episodes: int, share: float
) -> float:
    """On the finest grid that a share of the budget affords; 0 if it affords none."""
    size = len(groups[0])
    scan = sum(map(len, groups)) * sum(
        len(stage.next_place) + len(stage.regret) for stage in stages
    )
    kinds = sum({id(stage.likelihood): len(stage.likelihood) for stage in stages}.values())
    passes = MOST_STAGES // (len(groups) * len(stages))
    passes = max(min(episodes, passes, int(share * WORK / (scan * 16 * size))), 1)
    points = min(share * WORK / (passes * scan), share * MOST_WEIGHTS / (kinds * size))
    fits = [
        divisions
        for divisions in range(1, int(MOST_DIVISIONS * share**0.5) + 1)
        if point_count(size, divisions) <= max(points, 3) and (divisions + 1) ** size <= MOST_NODES
    ]
    if not fits:
        return 0.0
    return sum(max(least_regret(stages, prior, group, passes, fits[-1]), 0.0) for group in groups)


def _confusion(family: Episodes, stages: Sequence[OpenStage], episodes: int) -> Floats:
    """[candidate, candidate]: roughly, what it costs to tell the two apart."""
    distance = np.zeros(family.shortfall.shape)
    for stage in stages:
        roots = np.sqrt(stage.likelihood)
        overlap = roots.T @ roots / len(stage.regret)
        distance += (np.diag(overlap) + np.diag(overlap)[:, None]) / 2 - overlap
    loss = np.minimum(family.shortfall, family.shortfall.T)
    weight = np.minimum.outer(family.prior, family.prior)
    return np.asarray(weight * loss / (distance + 1 / episodes))


def _partition(confusion: Floats, prior: Floats, size: int) -> list[Indices]:
    """Groups of candidates that are costly to tell apart, the largest first."""
    left, groups = prior > 0, []
    while left.sum() > 1:
        group = [int(np.where(left, confusion[:, left].max(axis=1), -1).argmax())]
        left[group] = False
        while len(group) < size and left.any():
            group.append(int(np.where(left, confusion[group].sum(axis=0), -1).argmax()))
            left[group] = False
        groups.append(np.array(group, np.int32))
    return groups
