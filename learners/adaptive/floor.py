"""A lower bound on the Bayes regret of every learner.

Each step here helps the learner, so the bound stays true: it is told which group the true
candidate is in, it is charged for the first episodes only if there are very many, and its
posterior is spread over a grid by evidence that it gets for nothing.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.criterion import valid_count
from beliefkit.framework.family import Family
from beliefkit.learners.adaptive.grid import least_regret, point_count
from beliefkit.learners.adaptive.stages import Episodes, episodes_of
from beliefkit.learners.adaptive.unfolding import OpenStage, unfolded
from beliefkit.learners.task import Task

WORK = 6e9  # interpolation weights read on the finest grid
INTERPOLATION = 20  # what finding a weight costs, in reads
FEWEST_POINTS = 64  # episodes are left out sooner than have fewer
TRIAL_SHARE = 1 / 32  # of the work, for each size of group that is tried
MOST_WEIGHTS = 20_000_000  # that are stored
MOST_NODES = 4_000_000
MOST_DIVISIONS = 512
MOST_STAGES = 50_000  # over all groups and episodes
GROUP_SIZES = (2, 3, 4, 6, 8, 12, 16)
FINE = 10  # divisions
REFINEMENT = 1.6  # of the divisions, from one grid to the next
SETTLED = 0.005  # a finer grid that adds less than this share is the last
ROUNDING = 1e-9


def regret_floor(family: Family, episodes: int) -> float:
    """A number that no learner's Bayes regret over `episodes` is below.

    It is close to the least possible regret for up to four candidates, and looser for more.
    """
    episodes = valid_count(episodes, "episodes")
    task = Task.of(family, "episodes", episodes)
    possible = int(np.count_nonzero(task.prior))
    if possible == 1:
        return 0.0
    stages = unfolded(task)
    confusion = _confusion(task.shared(episodes_of), stages, episodes)
    sizes = sorted({min(size, possible) for size in GROUP_SIZES})
    partitions = [_partition(confusion, task.prior, size) for size in sizes]
    trials = [0.0]
    # Where all candidates fit on a fine grid, no grouping can do better.
    if _affordable(stages, partitions[-1], episodes, 1.0)[1] < FINE:
        trials = [_bound(stages, task.prior, each, episodes, TRIAL_SHARE) for each in partitions]
        # Larger groups have coarser grids, so they gain more from the whole budget.
        partitions = list(compress(partitions, np.array(trials) >= 0.8 * max(trials)))
    final = _bound(stages, task.prior, partitions[-1], episodes, 1.0)
    return max(final, *trials) * (1 - ROUNDING)


def _bound(
    stages: Sequence[OpenStage], prior: Floats, groups: list[Indices], episodes: int, share: float
) -> float:
    """With the whole budget, on finer and finer grids for as long as they help."""
    episodes, finest = _affordable(stages, groups, episodes, share)
    grids = {round(finest / REFINEMENT**steps) for steps in range(1 if share < 1 else 4)}
    best = 0.0
    for divisions in sorted(grids - {0}):
        floors = (least_regret(stages, prior, group, episodes, divisions) for group in groups)
        before, best = best, max(best, sum(max(floor, 0.0) for floor in floors))
        if divisions >= FINE and best - before <= SETTLED * best:
            break
    return best


def _affordable(
    stages: Sequence[OpenStage], groups: list[Indices], episodes: int, share: float
) -> tuple[int, int]:
    """The episodes and divisions, perhaps none, that a share of the budget pays for."""
    size, work = len(groups[0]), share * WORK / sum(map(len, groups))
    scan = sum(len(stage.next_place) + len(stage.regret) for stage in stages)
    kinds = sum({id(stage.likelihood): len(stage.likelihood) for stage in stages}.values())
    longest = min(MOST_STAGES / (len(groups) * len(stages)), work / (scan * FEWEST_POINTS))
    episodes = max(min(episodes, int(longest)), 1)
    points = work / (episodes * scan + INTERPOLATION * kinds)
    points = max(min(points, share * MOST_WEIGHTS / (kinds * size)), point_count(2, 1))
    return episodes, sum(
        point_count(size, divisions) <= points and (divisions + 1) ** size <= MOST_NODES
        for divisions in range(1, int(MOST_DIVISIONS * share**0.5) + 1)
    )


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
        group = [int(np.where(left, confusion[:, left].max(axis=1), -np.inf).argmax())]
        left[group] = False
        while len(group) < size and left.any():
            group.append(int(np.where(left, confusion[group].sum(axis=0), -np.inf).argmax()))
            left[group] = False
        groups.append(np.array(group, np.int32))
    return groups
