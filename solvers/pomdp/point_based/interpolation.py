"""Writing a belief as the cheapest mixture of points whose values are bounded.

Each action's value is convex in the belief, so any mixture gives an upper bound. The corners of the
simplex always serve; a point saves its `gain` over them, which leaves the packing programme

    maximise Σ_j share_j gain_j  subject to  Σ_j share_j point_j(s) ≤ belief(s),  share ≥ 0.

The first pivot of the simplex method is the usual sawtooth bound. Further pivots are far tighter,
and stay cheap by working on a few promising points at a time (column generation).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.kernels import Alarm, has_rung, kernel
from beliefkit.solvers.pomdp.cells import Cells, cell_of
from beliefkit.solvers.pomdp.dynamics import inner_kernel, with_room

Singles = NDArray[np.float32]  # enough to rank points; shares are found in double precision

CANDIDATES = 12  # points taken into the tableau at a time
MOST_ROUNDS = 6
MOST_TIGHT = 40  # points in one mixture


class Catalogue(NamedTuple):
    """The points as columns, grouped by cell."""

    first: Indices  # [cell + 1]
    point: Indices  # [column] -> row of the action values
    column: Indices  # [point] -> column, or -1 for a corner
    beliefs: Rows  # [column, place]
    chances: Singles  # [slot, column]: the same beliefs
    gain: Floats  # [action, column]


def catalogue(cells: Cells, beliefs: Rows, points: Indices, values: Floats) -> Catalogue:
    """`beliefs` are those of `points`, ordered by cell; `values` is [point, action]."""
    column = np.full(len(values), -1, np.int32)
    column[points] = np.arange(len(points))
    chances = np.zeros((cells.width, len(points)), np.float32)
    chances[cells.slot[beliefs.column], beliefs.owners()] = beliefs.weight
    gain = np.ascontiguousarray((beliefs.matrix(len(values)) @ values - values[points]).T)
    first = starts(np.bincount(cell_of(cells, beliefs), minlength=cells.size))
    return Catalogue(first, points, column, beliefs, chances, gain)


class _Simplex(NamedTuple):
    """A condensed tableau, with the rows scaled so that the belief is all ones.

    A variable is a column of the catalogue, or `~row` for the share of a row's own corner.
    """

    tableau: Floats  # [0: the basic values, then one for each free variable; rows, then the gain]
    free: Indices  # [1 + free variable]
    basic: Indices  # [row]
    row_of: Indices  # [slot] -> row, or -1 outside the belief's support
    reach: Singles  # [column - first]: the largest share that the point could have alone
    prices: Singles  # [column - first]
    shortlist: Indices  # columns
    merit: Floats  # [shortlist]
    work: Floats  # [row]


@kernel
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
) -> tuple[Indices, Indices, Floats]:
    """Improve `using` [belief, action], the row of `mixtures` that bounds each action's value.

    `beliefs` are rows of `mixtures` too. Gives new rows, which `using` names as `~row`. Gains of
    less than `patience` times the gap above `lower` [belief] are not pursued.
    """
    widest, room = cells.width, MOST_TIGHT + 2 * CANDIDATES + 1
    simplex = _Simplex(
        np.empty((room, widest + 1)), np.zeros(room, np.int32), np.zeros(widest, np.int32),
        np.full(widest, -1, np.int32), np.empty(len(known.point), np.float32),
        np.empty(len(known.point), np.float32), np.zeros(room, np.int32), np.empty(room),
        np.empty(widest),
    )  # fmt: skip
    first, column, weight = np.zeros(using.size + 1, np.int32), using[0, :0], lower[:0]
    bound, count = np.empty(values.shape[1]), 0
    for i in range(len(beliefs)):
        if has_rung(alarm):
            break
        place = mixtures.column[mixtures.first[beliefs[i]] : mixtures.first[beliefs[i] + 1]]
        held = mixtures.weight[mixtures.first[beliefs[i]] : mixtures.first[beliefs[i] + 1]]
        if len(place) == 1:
            continue
        low, high = known.first[cells.cell[place[0]]], known.first[cells.cell[place[0]] + 1]
        for row in range(len(place)):
            simplex.row_of[cells.slot[place[row]]] = row
        _measure_reach(cells, known, place, held, low, high, simplex)
        for action in range(len(bound)):
            bound[action] = mixed(mixtures, np.int64(using[i, action]), values, action)
        solved, before = lower[i], using[i].copy()
        while True:
            action = _highest(bound)
            slack = patience * (bound[action] - lower[i])
            if bound[action] <= solved + slack or slack <= 0:
                break
            seeds = mixtures.column[
                mixtures.first[before[action]] : mixtures.first[before[action] + 1]
            ]
            _solve(cells, known, action, place, held, low, high, seeds, slack, simplex)
            size = np.int64(first[count] + len(place) + room)
            column, weight = with_room(column, size), with_room(weight, size)
            first[count + 1] = _read(
                cells, known, place, held, simplex, column, weight, first[count]
            )
            fresh, adopted = Rows(first, column, weight), False
            for other in range(len(bound)):
                value = mixed(fresh, np.int64(count), values, other)
                if value < bound[other]:
                    bound[other], using[i, other], adopted = value, ~count, True
            count += adopted
            solved, bound[action] = max(solved, bound[action]), -np.inf
        for row in range(len(place)):
            simplex.row_of[cells.slot[place[row]]] = -1
    return first[: count + 1], column[: first[count]], weight[: first[count]]


@kernel(inline="always")
def mixed(mixtures: Rows, row: int, values: Floats, action: int) -> float:
    total = 0.0
    for entry in range(mixtures.first[row], mixtures.first[row + 1]):
        total += mixtures.weight[entry] * values[mixtures.column[entry], action]
    return total


@inner_kernel
def _highest(values: Floats) -> int:
    best = np.int64(0)
    for i in range(len(values)):
        if values[i] > values[best]:
            best = i
    return int(best)


@kernel(_nrt=False, no_cpython_wrapper=True, fastmath=True)
def _measure_reach(
    cells: Cells, known: Catalogue, place: Indices, held: Floats, low: int, high: int, lp: _Simplex
) -> None:
    excess, covered, ends = lp.reach, lp.prices, known.beliefs.first[low:]
    for j in range(high - low):
        excess[j], covered[j] = 1e-30, 0
    for row in range(len(place)):
        chances = known.chances[cells.slot[place[row]], low:]
        scale = np.float32(min(1 / held[row], 1e30))
        for j in range(high - low):
            excess[j] = max(excess[j], scale * chances[j])
            covered[j] += np.float32(chances[j] > 0)
    for j in range(high - low):
        excess[j] = np.float32(covered[j] == np.float32(ends[j + 1] - ends[j])) / excess[j]


@inner_kernel
def _solve(
    cells: Cells,
    known: Catalogue,
    action: int,
    place: Indices,
    held: Floats,
    low: int,
    high: int,
    seeds: Indices,
    slack: float,
    lp: _Simplex,
) -> None:
    """Run the simplex method from the corners, trying first the points among `seeds`."""
    rows, tableau, gain = len(place), lp.tableau, known.gain[action, low:]
    for row in range(rows):
        tableau[0, row], lp.basic[row] = 1.0, ~row
    tableau[0, rows], tight = 0.0, np.int64(0)
    for attempt in range(MOST_ROUNDS):
        prices = lp.prices
        for j in range(high - low):
            prices[j] = gain[j]
        for free in range(1, tight + 1):
            row = ~lp.free[free]
            price = np.float32(max(min(tableau[free, rows] / held[row], 1e36), -1e36))
            chances = known.chances[cells.slot[place[row]], low:]
            for j in range(high - low):
                prices[j] += price * chances[j]
        count = _shortlist(lp, high - low, slack)
        for point in seeds[: MOST_TIGHT * (attempt == 0)]:
            if known.column[point] >= 0 and tight + count < MOST_TIGHT + CANDIDATES:
                lp.shortlist[count] = known.column[point] - low
                count += 1
        if count == 0:
            break
        for i in range(count):
            _admit(cells, known, action, held, low + lp.shortlist[i], tight, tight + 1 + i, lp)
        _optimise(lp, rows, tight + count, 0.1 * slack)
        width, tight = tight + count, np.int64(0)
        for free in range(1, width + 1):
            if lp.free[free] < 0:
                tight += 1
                lp.free[tight] = lp.free[free]
                for row in range(rows + 1):
                    tableau[tight, row] = tableau[free, row]
        if tight > MOST_TIGHT:
            break


@inner_kernel
def _shortlist(lp: _Simplex, columns: int, least: float) -> int:
    """The points that promise most, kept in order by insertion."""
    count, prices, reach, merits, shortlist = 0, lp.prices, lp.reach, lp.merit, lp.shortlist
    for j in range(columns - 1, -1, -1):
        merit = prices[j] * reach[j]
        if merit > least:
            count = min(count + 1, CANDIDATES)
            i = count - 1
            while i > 0 and merits[i - 1] < merit:
                merits[i], shortlist[i] = merits[i - 1], shortlist[i - 1]
                i -= 1
            merits[i], shortlist[i] = merit, j
            if count == CANDIDATES:
                least = merits[count - 1]
    return count


@inner_kernel
def _admit(
    cells: Cells,
    known: Catalogue,
    action: int,
    held: Floats,
    column: int,
    tight: int,
    free: int,
    lp: _Simplex,
) -> None:
    """Add a point to the tableau, in terms of the present basis, scaled to a largest entry of 1."""
    rows, entries, point, largest = len(held), lp.tableau[free], lp.work, 0.0
    for row in range(rows):
        point[row] = 0.0
    for entry in range(known.beliefs.first[column], known.beliefs.first[column + 1]):
        row = lp.row_of[cells.slot[known.beliefs.column[entry]]]
        point[row] = known.beliefs.weight[entry] / held[row]
        largest = max(largest, point[row])
    scale = 1 / largest
    for row in range(rows):
        entries[row] = scale * point[~lp.basic[row]] if lp.basic[row] < 0 else 0.0
    entries[rows], lp.free[free] = scale * known.gain[action, column], column
    for corner in range(1, tight + 1):
        share, inverse = scale * point[~lp.free[corner]], lp.tableau[corner]
        for row in range(rows + 1):
            entries[row] += share * inverse[row]


@inner_kernel
def _optimise(lp: _Simplex, rows: int, width: int, least: float) -> None:
    tableau, level = lp.tableau, lp.tableau[0]
    for _ in range(2 * width):
        entering, merit = 0, least
        for free in range(1, width + 1):
            if tableau[free, rows] > merit:
                entering, merit = free, tableau[free, rows]
        if entering == 0:
            return
        pivots, leaving, step, pivot = tableau[entering], -1, 1.0, 0.0
        for row in range(rows):
            # The small offset makes a larger pivot win a tie.
            if pivots[row] > 1e-7 and (level[row] + 1e-13) * pivot < step * pivots[row]:
                leaving, step, pivot = row, level[row] + 1e-13, pivots[row]
        if leaving < 0:
            return
        for free in range(width + 1):
            entries, factor = tableau[free], tableau[free, leaving] / pivot
            if free != entering and factor != 0:
                for row in range(rows + 1):
                    entries[row] -= factor * pivots[row]
                entries[leaving] = factor
        for row in range(rows + 1):
            pivots[row] *= -1 / pivot
        pivots[leaving] = 1 / pivot
        lp.free[entering], lp.basic[leaving] = lp.basic[leaving], lp.free[entering]


@inner_kernel
def _read(
    cells: Cells,
    known: Catalogue,
    place: Indices,
    held: Floats,
    lp: _Simplex,
    column: Indices,
    weight: Floats,
    begin: int,
) -> int:
    """Append the mixture, and give its end. What it leaves to the corners is worked out afresh, so
    it is exact whatever rounding did to the tableau."""
    points, covered, end = known.beliefs, lp.work, np.int64(begin)
    for row in range(len(place)):
        covered[row] = 0.0
    for row in range(len(place)):
        j, largest = lp.basic[row], 0.0
        if j < 0 or not 1e-12 < lp.tableau[0, row] < 2:
            continue
        for entry in range(points.first[j], points.first[j + 1]):
            there = lp.row_of[cells.slot[points.column[entry]]]
            largest = max(largest, points.weight[entry] / held[there])
        column[end], weight[end] = known.point[j], lp.tableau[0, row] / largest
        for entry in range(points.first[j], points.first[j + 1]):
            there = lp.row_of[cells.slot[points.column[entry]]]
            covered[there] += weight[end] * points.weight[entry]
        end += 1
    excess = 1.0
    for row in range(len(place)):
        excess = max(excess, covered[row] / held[row])
    for entry in range(begin, end):
        weight[entry] /= excess
    for row in range(len(place)):
        rest = held[row] - covered[row] / excess
        if rest > 1e-14 * held[row]:
            column[end], weight[end] = place[row], rest
            end += 1
    return end
