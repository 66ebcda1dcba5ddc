"""The linear programme behind pruning: by how much can one vector beat its rivals?

    maximise margin over beliefs, where   (vector - rival) @ belief >= margin   for each rival,
                                          wall @ belief <= 0                    for each wall.

Walls and rivals are the columns of one table. The dual simplex method starts from one rival and
takes in the most violated constraint at each step, so its tableau has a row only for each state in
the belief's support, and it stops as soon as either bound on the margin settles the question.

Neither answer trusts the tableau. A witness is checked against the table, and the upper bound is
recomputed from the table with the dual weights, so a lost pivot can only leave the question open.
"""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import inner_kernel, kernel, wide
from beliefkit.solvers.pomdp.exact.lanes import (
    WIDTH,
    counting,
    filled,
    greater,
    greatest,
    if_greater,
    load,
    store,
)

ROUNDING = 2e-15
WITNESS, COVERED, OPEN = 0, 1, 2

# Rows of the tableau. The first few are side notes: the tested vector, the weights of the support,
# what each non-basic constraint was multiplied by, the dual's sums of rivals and of walls, and the
# column of a pivot. From MARGIN on, each row is a basic variable: its entry in column `states`,
# plus the row times the non-basic variables. A row for each state of the support follows, and then
# a spare one.
VECTOR, BELIEF, SCALE, MIXTURE, CUT, ENTERING, MARGIN, SUPPORT = range(8)
# Rows of the labels: a state for each tableau row of the support, a table column or ~state for
# each non-basic variable, and, in its first entry, where the spare row is.
BASIC, NON_BASIC, SPARE = range(3)


class Simplex(NamedTuple):
    """Rows are padded, so that lanes can be loaded from any column."""

    table: Floats  # [state, column]; then a row of scores, and one for the caller
    tableau: Floats
    labels: Indices
    states: int
    walls: int  # the columns before this one


@kernel
def new_simplex(states: int, walls: int, columns: int) -> Simplex:
    table = np.zeros((states + 2, (columns // WIDTH + 2) * WIDTH))
    tableau = np.zeros((SUPPORT + min(states, columns) + 2, (states // WIDTH + 1) * WIDTH))
    return Simplex(table, tableau, np.empty((3, SUPPORT + states + 1), np.int32), states, walls)


@kernel(_nrt=False)
def begin(lp: Simplex, end: int, tested: int) -> None:
    """Pose the programme for column `tested`, against the nearest of the rivals before `end`."""
    table, tableau, labels, states, walls = lp
    for state in range(states):
        tableau[VECTOR, state] = table[state, tested] - ROUNDING * abs(table[state, tested])
    top, where = filled(-np.inf), filled(walls)
    for j in range(walls, end, WIDTH):
        lead, columns = filled(-np.inf), counting(j)
        for state in range(states):
            lead = greater(tableau[VECTOR, state] - load(table, state, j), lead)
        closeness = if_greater(end, columns, 0.0 - lead, -np.inf)
        top, where = greater(closeness, top), if_greater(closeness, top, columns, where)
    nearest = int(greatest(if_greater(greatest(top), top, -1, where)))
    corner, most, size = 0, -np.inf, 1e-300
    for state in range(states):
        tableau[MARGIN, state] = gap = tableau[VECTOR, state] - table[state, nearest]
        size = max(size, abs(gap))
        if gap > most:
            corner, most = state, gap
    for state in range(states):
        tableau[MARGIN, state] -= most
        tableau[SUPPORT, state], labels[NON_BASIC, state] = -1.0, ~state
    tableau[MARGIN, corner], tableau[MARGIN, states] = -size, most
    tableau[SUPPORT, corner], tableau[SUPPORT, states] = 0.0, 1.0
    labels[NON_BASIC, corner], tableau[SCALE, corner] = nearest, 1 / size
    labels[BASIC, SUPPORT], labels[SPARE, 0] = corner, SUPPORT + 1


@kernel(_nrt=False)
def settle(lp: Simplex, end: int, tolerance: float) -> tuple[int, float]:
    """Pivot until the question is settled. More rivals may be added between calls.

    WITNESS comes with a margin above half the tolerance, which the tableau's belief attains.
    COVERED comes with an upper bound on the margin within the tolerance, and OPEN with a worse one.
    """
    tableau, labels, states, walls = lp.tableau, lp.labels, lp.states, lp.walls
    noise = tolerance / 64
    for _ in range(100 + 20 * states):
        if tableau[MARGIN, states] <= tolerance * 0.75 or labels[SPARE, 0] == len(tableau):
            break
        leaving, lowest, value = 0, 0.0, 0.0
        for row in range(SUPPORT, labels[SPARE, 0]):
            tableau[BELIEF, row - SUPPORT] = weight = tableau[row, states]
            value += weight * tableau[VECTOR, labels[BASIC, row]]
            if weight < lowest:
                leaving, lowest = row, weight
        if leaving:
            label, scale = ~wide(labels[BASIC, leaving]), 1.0
            _retire(lp, wide(leaving))
        else:
            label, height = highest(lp, wide(0), walls) if walls else (0, 0.0)
            if height <= noise:
                label, height = highest(lp, walls, end)
                if value - height > tolerance / 2:
                    return WITNESS, value - height
            scale = _express(lp, label)
        if not _pivot(lp, label, scale, noise):
            break
    bound = _dual_bound(lp)
    return COVERED if bound <= tolerance else OPEN, bound


@inner_kernel
def highest(lp: Simplex, first: int, end: int) -> tuple[int, float]:
    """The highest of the columns `first:end` at the tableau's belief. Leaves all their scores."""
    table, tableau, labels, states, _ = lp
    top, where, j = filled(-np.inf), filled(first), first
    while j + 4 * WIDTH <= end:  # four blocks share the cost of looking up each state
        a = b = c = d = filled(0.0)
        for row in range(SUPPORT, labels[SPARE, 0]):
            state, weight = labels[BASIC, row], tableau[BELIEF, row - SUPPORT]
            a = a + weight * load(table, state, j)
            b = b + weight * load(table, state, j + WIDTH)
            c = c + weight * load(table, state, j + 2 * WIDTH)
            d = d + weight * load(table, state, j + 3 * WIDTH)
        for score in (a, b, c, d):
            store(table, states, j, score)
            top, where = greater(score, top), if_greater(score, top, counting(j), where)
            j += WIDTH
    while j < end:
        score = if_greater(end, counting(j), 0.0, -np.inf)
        for row in range(SUPPORT, labels[SPARE, 0]):
            score = score + tableau[BELIEF, row - SUPPORT] * load(table, labels[BASIC, row], j)
        store(table, states, j, score)
        top, where = greater(score, top), if_greater(score, top, counting(j), where)
        j += WIDTH
    height = greatest(top)
    return int(greatest(if_greater(height, top, -1, where))), height


@inner_kernel
def _retire(lp: Simplex, row: int) -> None:
    """Move a state's row out of the support, to the spare place."""
    tableau, labels = lp.tableau, lp.labels
    labels[SPARE, 0] = last = labels[SPARE, 0] - 1
    labels[BASIC, row] = labels[BASIC, last]
    for j in range(0, tableau.shape[1], WIDTH):
        retired = load(tableau, row, j)
        store(tableau, row, j, load(tableau, last, j))
        store(tableau, last, j, retired)


@inner_kernel
def _express(lp: Simplex, column: int) -> float:
    """Write a constraint's slack in the spare row. Returns the scale that makes it of size 1."""
    table, tableau, labels, states, walls = lp
    spare, share, size = labels[SPARE, 0], 1.0 * (column >= walls), 1e-300
    for j in range(states):
        state = max(~labels[NON_BASIC, j], 0)
        gap = share * tableau[VECTOR, state] - table[state, column]
        tableau[spare, j], size = gap * (labels[NON_BASIC, j] < 0), max(size, abs(gap))
    tableau[spare, states] = 0.0
    for j in range(0, tableau.shape[1], WIDTH):
        slack = -share * load(tableau, MARGIN, j)
        for row in range(SUPPORT, spare):
            gap = share * tableau[VECTOR, labels[BASIC, row]] - table[labels[BASIC, row], column]
            slack, size = slack + gap * load(tableau, row, j), max(size, abs(gap))
        store(tableau, spare, j, slack + load(tableau, spare, j))
    return 1 / size


@inner_kernel
def _pivot(lp: Simplex, label: int, scale: float, noise: float) -> bool:
    """Make the spare row's variable non-basic, unless it is not negative or cannot be raised."""
    _, tableau, labels, states, _ = lp
    spare, top, where = labels[SPARE, 0], filled(0.0), filled(0.0)
    for j in range(0, tableau.shape[1], WIDTH):
        # Adding noise to each cost favours large pivots among near ties, like Harris's ratio test.
        gain = load(tableau, spare, j) / greater(noise - load(tableau, MARGIN, j), noise)
        top, where = greater(gain, top), if_greater(gain, top, counting(j), where)
    if not (greatest(top) > 0 and tableau[spare, states] < 0):
        return False
    entering = int(greatest(if_greater(greatest(top), top, -1, where)))
    factor = -1 / tableau[spare, entering]
    for row in range(MARGIN, spare):  # the entering column, which the update overwrites
        tableau[ENTERING, row - MARGIN] = tableau[row, entering]
    tableau[ENTERING, 0] = min(tableau[ENTERING, 0], 0.0)
    for j in range(0, tableau.shape[1], WIDTH):
        distance = counting(j - entering)
        others = if_greater(distance * distance, 0.0, 1.0, 0.0)
        solved = factor * if_greater(others, 0.0, load(tableau, spare, j), -1 / scale)
        store(tableau, spare, j, solved)
        for row in range(MARGIN, spare):
            rest = others * load(tableau, row, j)
            store(tableau, row, j, rest + tableau[ENTERING, row - MARGIN] * solved)
    labels[BASIC, spare] = ~labels[NON_BASIC, entering]
    labels[SPARE, 0] += labels[NON_BASIC, entering] < 0
    labels[NON_BASIC, entering], tableau[SCALE, entering] = label, scale
    return True


@inner_kernel
def _dual_bound(lp: Simplex) -> float:
    """The most by which the vector exceeds the dual's mixture of rivals, plus its cut of walls.

    Leaves both in the tableau.
    """
    table, tableau, labels, states, walls = lp
    for j in range(0, tableau.shape[1], WIDTH):
        store(tableau, MIXTURE, j, 0.0)
        store(tableau, CUT, j, 0.0)
    total = 0.0
    for j in range(states):
        column, weight = labels[NON_BASIC, j], -tableau[MARGIN, j] * tableau[SCALE, j]
        if column >= 0 and 0 < weight < 1e100:
            row, doubt = (MIXTURE, 0.0) if column >= walls else (CUT, ROUNDING)
            total += weight * (column >= walls)
            for state in range(states):
                entry = table[state, column]
                tableau[row, state] += weight * (entry - doubt * abs(entry))
    if total < 1e-100:
        return np.inf
    bound = -np.inf
    for state in range(states):
        tableau[MIXTURE, state] /= total
        above = tableau[VECTOR, state] - tableau[MIXTURE, state]
        bound = max(bound, above - tableau[CUT, state] / total)
    return bound


@inner_kernel
def bound_others(lp: Simplex, first: int, end: int) -> None:
    """After COVERED, score other columns by a bound on their margins from the same dual weights.

    Any multiple of the cut is a wall too, and each column takes the least that covers it.
    """
    table, tableau, _, states, _ = lp
    for j in range(first, end, WIDTH):
        multiple, bound = filled(0.0), filled(-np.inf)
        for state in range(states):
            if tableau[CUT, state] > 1e-100:
                above = load(table, state, j) - tableau[MIXTURE, state]
                multiple = greater(above * (1 / tableau[CUT, state]), multiple)
        for state in range(states):
            above = load(table, state, j) - tableau[MIXTURE, state]
            bound = greater(above - multiple * tableau[CUT, state], bound)
        store(table, states, j, bound)
