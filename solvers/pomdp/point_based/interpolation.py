"""Bounding the value of a belief by mixtures of points, one for each action."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import Alarm, has_rung, inner_kernel, kernel, wide
from beliefkit.solvers.pomdp.cells import Cells
from beliefkit.solvers.pomdp.point_based.packing import (
    Catalogue,
    Simplex,
    aim,
    new_simplex,
    solve,
    write_mixture,
)


def interpolate(
    cells: Cells,
    known: Catalogue,
    values: Floats,
    mixtures: Rows,
    beliefs: Indices,
    using: Indices,
    lower: Floats,
    patience: float,
    alarm: Alarm,
) -> Rows:
    """Improve `using` [belief, action], the row of `mixtures` that bounds each action's value.

    `beliefs` are rows of `mixtures` too. Gives new rows, which `using` names as `~row`. Gains of
    less than `patience` times the gap above `lower` [belief] are not pursued.
    """
    entries = int((mixtures.first[beliefs + 1] - mixtures.first[beliefs]).sum())
    room = 2 * values.shape[1] * entries  # a point and a corner for each place, at the most
    found = Rows(np.zeros(using.size + 1, np.int32), np.empty(room, np.int32), np.empty(room))
    count = _improve(
        cells, known, values, mixtures, beliefs, using, lower, patience, found,
        new_simplex(cells, known), np.empty(values.shape[1]), using.copy(), alarm,
    )  # fmt: skip
    end = found.first[count]
    return Rows(found.first[: count + 1], found.column[:end], found.weight[:end])


@kernel(_nrt=False)
def _improve(
    cells: Cells,
    known: Catalogue,
    values: Floats,
    mixtures: Rows,
    beliefs: Indices,
    using: Indices,
    lower: Floats,
    patience: float,
    found: Rows,
    simplex: Simplex,
    bound: Floats,
    before: Indices,
    alarm: Alarm,
) -> int:
    """Only the highest bound counts, so actions are taken highest first until one stays on top."""
    count = wide(0)
    for i in range(len(beliefs)):
        begin, end = mixtures.first[beliefs[i]], mixtures.first[beliefs[i] + 1]
        if end - begin == 1 or has_rung(alarm):
            continue
        place, held = mixtures.column[begin:end], mixtures.weight[begin:end]
        aim(cells, known, place, held, simplex)
        for action in range(len(bound)):
            bound[action] = mixed(mixtures, wide(using[i, action]), values, action)
        solved = lower[i]
        while True:
            action = _highest(bound)
            slack, row = patience * (bound[action] - lower[i]), before[i, action]
            if not (slack > 0 and bound[action] > solved + slack):
                break
            seeds = mixtures.column[mixtures.first[row] : mixtures.first[row + 1]]
            solve(cells, known, action, place, held, seeds, slack, simplex)
            write_mixture(cells, known, place, held, simplex, found, count)
            adopted = False
            for other in range(len(bound)):
                value = mixed(found, count, values, other)
                if value < bound[other]:
                    bound[other], using[i, other], adopted = value, ~count, True
            count += adopted
            solved, bound[action] = max(solved, bound[action]), -np.inf
    return count


@kernel(inline="always")
def mixed(mixtures: Rows, row: int, values: Floats, action: int) -> float:
    total = 0.0
    for entry in range(mixtures.first[row], mixtures.first[row + 1]):
        total += mixtures.weight[entry] * values[mixtures.column[entry], action]
    return total


@inner_kernel
def _highest(values: Floats) -> int:
    best = wide(0)
    for i in range(len(values)):
        if values[i] > values[best]:
            best = i
    return best
