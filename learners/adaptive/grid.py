"""Dynamic programming on a grid of posteriors, which can only understate the least regret.

The least regret is concave in the posterior and proportional to its total weight. So if a
posterior is a sum of weighted grid points, its regret is at least the weighted sum of theirs.
A point gives its likeliest candidate the weight 1, and each other one a weight from a list of
levels. The levels crowd towards 0, as posteriors do.
"""

from collections.abc import Sequence

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.learners.adaptive.unfolding import OpenStage

CROWDING = 1.8


def point_count(candidates: int, divisions: int) -> int:
    return int((divisions + 1) ** candidates - divisions**candidates)


def least_regret(
    stages: Sequence[OpenStage], prior: Floats, members: Indices, episodes: int, divisions: int
) -> float:
    """A lower bound on the regret of a learner who is told that one of `members` is true.

    It is weighted by their prior probability. The stages start and end in a single place.
    """
    levels = np.linspace(0, 1, divisions + 1) ** CROWDING
    nodes = np.indices((divisions + 1,) * len(members), np.int16).reshape(len(members), -1)
    on_grid = nodes.max(axis=0) == divisions
    number = np.cumsum(on_grid, dtype=np.int32) - np.int32(1)  # [node] -> point
    points = np.ascontiguousarray(levels[nodes[:, on_grid]])  # [member, point]

    # Outcomes whose likelihoods are proportional move the posterior alike.
    distinct = {id(stage.likelihood): stage.likelihood[:, members] for stage in stages}
    likelihood = np.concatenate(list(distinct.values()))
    scale = likelihood.max(axis=1)
    ratios = likelihood / np.where(scale > 0, scale, 1)[:, None]
    ratios, kind = np.unique(ratios, axis=0, return_inverse=True)
    vertex, share = _interpolate(ratios, points, levels, number)
    cuts = np.cumsum([len(part) for part in distinct.values()])[:-1]
    kinds = dict(zip(distinct, np.split(kind.ravel().astype(np.int32), cuts), strict=True))
    scales = dict(zip(distinct, np.split(scale, cuts), strict=True))
    backups = [
        (*stage[:3], kinds[key], scales[key], np.ascontiguousarray(stage.regret[:, members]))
        for stage in reversed(stages)
        for key in [id(stage.likelihood)]
    ]

    regret = np.zeros((1, points.shape[1]))  # [place, point]
    for _ in range(episodes):
        before = regret
        for backup in backups:
            regret = _back_up(*backup, points, vertex, share, regret)
        if (regret <= before * (1 + 1e-7)).all():
            break
    vertex, share = _interpolate(prior[None, members], np.ones((len(members), 1)), levels, number)
    return float(share.ravel() @ regret[0, vertex.ravel()])


@kernel
def _interpolate(
    ratios: Floats, points: Floats, levels: Floats, number: Indices
) -> tuple[Indices, Floats]:
    """Each point times each ratio, as a weighted sum of points: [ratio, point, member].

    These are the corners of its simplex in Freudenthal's triangulation of the box around it.
    """
    members, count = points.shape
    vertex = np.zeros((len(ratios), count, members), np.int32)
    share = np.zeros((len(ratios), count, members))
    fraction, stride = np.empty(members), np.empty(members, np.int64)
    for ratio in range(len(ratios)):
        for point in range(count):
            top, likeliest = 0.0, 0
            for k in range(members):
                if ratios[ratio, k] * points[k, point] > top:
                    top, likeliest = ratios[ratio, k] * points[k, point], k
            if top == 0:
                continue
            node, width = 0, 1
            for k in range(members - 1, -1, -1):
                weight = ratios[ratio, k] * points[k, point] / top
                level = min(int(weight ** (1 / CROWDING) * (len(levels) - 1)), len(levels) - 2)
                part = (weight - levels[level]) / (levels[level + 1] - levels[level])
                fraction[k], stride[k] = min(max(part, 0.0), 1.0), width
                node += level * width
                width *= len(levels)
            # Rise along one axis after another, the largest fraction first.
            for corner in range(members):
                node += stride[likeliest]
                reached, fraction[likeliest] = fraction[likeliest], -1.0
                for k in range(members):
                    if fraction[k] > fraction[likeliest]:
                        likeliest = k
                vertex[ratio, point, corner] = number[node]
                share[ratio, point, corner] = top * (reached - max(fraction[likeliest], 0.0))
    return vertex, share


@kernel
def _back_up(
    first_pair: Indices,
    first_outcome: Indices,
    next_place: Indices,
    kind: Indices,
    scale: Floats,
    regret: Floats,
    points: Floats,
    vertex: Indices,
    share: Floats,
    later: Floats,
) -> Floats:
    members, count = points.shape
    least = np.full((len(first_pair) - 1, count), np.inf)
    total = np.empty(count)
    for place in range(len(least)):
        for pair in range(first_pair[place], first_pair[place + 1]):
            for point in range(count):
                total[point] = 0.0
            for k in range(members):
                for point in range(count):
                    total[point] += regret[pair, k] * points[k, point]
            for outcome in range(first_outcome[pair], first_outcome[pair + 1]):
                if scale[outcome] == 0:
                    continue
                vertices, shares = vertex[kind[outcome]], share[kind[outcome]]
                ahead = later[next_place[outcome]]
                for point in range(count):
                    mixed = 0.0
                    for corner in range(members):
                        mixed += shares[point, corner] * ahead[np.uint32(vertices[point, corner])]
                    total[point] += scale[outcome] * mixed
            for point in range(count):
                least[place, point] = min(least[place, point], total[point])
    return least
