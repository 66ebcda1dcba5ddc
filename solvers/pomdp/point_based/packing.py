"""The linear programme that writes a belief as the cheapest mixture of points.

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
from beliefkit.framework.kernels import inner_kernel, kernel, wide
from beliefkit.solvers.pomdp.cells import Cells, cell_of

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


class Simplex(NamedTuple):
    """A condensed tableau, with the rows scaled so that the belief is all ones.

    A variable is a column of the catalogue, or `~row` for the share of a row's own corner.
    """

    free: Indices  # [1 + free variable]
    basic: Indices  # [row]
    row_of: Indices  # [slot] -> row, for the places that the belief holds
    shortlist: Indices  # of columns, counted from the first of the cell
    reach: Singles  # [column of the cell]: the largest share that the point could have alone
    prices: Singles  # [column of the cell]
    tableau: Floats  # [the basic values, then each free variable; each row, then the gain]
    merit: Floats  # [shortlist]
    work: Floats  # [row]


def new_simplex(cells: Cells, known: Catalogue) -> Simplex:
    rows, free = cells.width, MOST_TIGHT + 2 * CANDIDATES + 1
    variables = (np.empty(size, np.int32) for size in (free, rows, rows, free))
    columns = (np.empty(len(known.point), np.float32) for _ in range(2))
    numbers = (np.empty(shape) for shape in ((free, rows + 1), free, rows))
    return Simplex._make((*variables, *columns, *numbers))


@kernel(_nrt=False, no_cpython_wrapper=True, fastmath=True)
def aim(cells: Cells, known: Catalogue, place: Indices, held: Floats, lp: Simplex) -> None:
    """Make ready for a belief. Points that hold any other place get no reach."""
    low, high = known.first[cells.cell[place[0]]], known.first[cells.cell[place[0]] + 1]
    excess, covered, ends = lp.reach, lp.prices, known.beliefs.first[low:]
    for j in range(high - low):
        excess[j], covered[j] = 1e-30, 0
    for row in range(len(place)):
        lp.row_of[cells.slot[place[row]]] = row
        chances = known.chances[cells.slot[place[row]], low:]
        scale = np.float32(min(1 / held[row], 1e30))
        for j in range(high - low):
            excess[j] = max(excess[j], scale * chances[j])
            covered[j] += np.float32(chances[j] > 0)
    for j in range(high - low):
        excess[j] = np.float32(covered[j] == np.float32(ends[j + 1] - ends[j])) / excess[j]


@inner_kernel
def solve(
    cells: Cells,
    known: Catalogue,
    action: int,
    place: Indices,
    held: Floats,
    seeds: Indices,
    slack: float,
    lp: Simplex,
) -> None:
    """Run the simplex method from the corners, trying first the points among `seeds`."""
    low, high = known.first[cells.cell[place[0]]], known.first[cells.cell[place[0]] + 1]
    rows, tableau, gain = len(place), lp.tableau, known.gain[action, low:]
    for row in range(rows):
        tableau[0, row], lp.basic[row] = 1.0, ~row
    tableau[0, rows], tight = 0.0, wide(0)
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
        width, tight = tight + count, wide(0)
        for free in range(1, width + 1):
            if lp.free[free] < 0:
                tight += 1
                lp.free[tight] = lp.free[free]
                for row in range(rows + 1):
                    tableau[tight, row] = tableau[free, row]
        if tight > MOST_TIGHT:
            break


@inner_kernel
def _shortlist(lp: Simplex, columns: int, least: float) -> int:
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
    lp: Simplex,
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
def _optimise(lp: Simplex, rows: int, width: int, least: float) -> None:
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
def write_mixture(
    cells: Cells,
    known: Catalogue,
    place: Indices,
    held: Floats,
    lp: Simplex,
    found: Rows,
    into: int,
) -> None:
    """Fill a row of `found`. What the points leave to the corners is worked out afresh, so the
    mixture is exact whatever rounding did to the tableau."""
    points, covered, column, weight = known.beliefs, lp.work, found.column, found.weight
    begin = end = wide(found.first[into])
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
    found.first[into + 1] = end
