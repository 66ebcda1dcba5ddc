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
from beliefkit.framework.kernels import kernel

ROUNDING = 2e-15
WITNESS, COVERED, OPEN = 0, 1, 2

# These kernels allocate nothing, and counting references would take longer than their arithmetic.
inner_kernel = kernel(_nrt=False, fastmath={"contract"})


class Simplex(NamedTuple):
    """Each basic variable is its row's last entry, plus the row times the non-basic variables."""

    tableau: Floats  # [margin, then each state of the support, then a spare; non-basic + 1]
    support: Indices  # [tableau row] -> state; entry 0 holds the size of the support
    non_basic: Indices  # [non-basic] -> table column, or ~state
    scale: Floats  # [non-basic]: what its constraint was multiplied by
    vector: Floats  # [state]
    work: Floats  # [state]
    scores: Floats  # [table column]


@kernel
def new_simplex(states: int, columns: int) -> Simplex:
    return Simplex(
        np.empty((states + 2, states + 1)),
        np.empty(states + 2, np.int32),
        np.empty(states, np.int32),
        np.empty(states),
        np.empty(states),
        np.empty(states),
        np.empty(columns),
    )


@inner_kernel
def begin(lp: Simplex, table: Floats, walls: int, end: int, tested: int) -> None:
    """Pose the programme for column `tested`, against the rivals in columns `walls:end`."""
    tableau, vector, states = lp.tableau, lp.vector, len(lp.vector)
    leads = lp.scores[walls:end]
    for state in range(states):
        entry = table[state, tested]
        vector[state] = entry = entry - ROUNDING * abs(entry)
        row = table[state, walls:end]
        if state == 0:
            for j in range(len(leads)):
                leads[j] = row[j] - entry
        else:
            for j in range(len(leads)):
                leads[j] = min(leads[j], row[j] - entry)
    nearest = walls + _argmax(leads)
    corner, lead, size = 0, -np.inf, 1e-300
    for state in range(states):
        tableau[0, state] = gap = vector[state] - table[state, nearest]
        size = max(size, abs(gap))
        if gap > lead:
            corner, lead = state, gap
    for state in range(states):
        tableau[0, state] -= lead
        tableau[1, state] = -1.0
        lp.non_basic[state] = ~state
    tableau[0, corner], tableau[0, states] = -size, lead
    tableau[1, corner], tableau[1, states] = 0.0, 1.0
    lp.non_basic[corner], lp.scale[corner] = nearest, 1 / size
    lp.support[0], lp.support[1] = 1, corner


@inner_kernel
def settle(lp: Simplex, table: Floats, walls: int, end: int, tolerance: float) -> tuple[int, float]:
    """Pivot until the question is settled. More rivals may be added between calls.

    WITNESS comes with a margin above half the tolerance, which the tableau's belief attains.
    COVERED comes with an upper bound on the margin within the tolerance, and OPEN with a worse one.
    """
    tableau, support, states = lp.tableau, lp.support, len(lp.vector)
    noise = tolerance / 64
    for _ in range(100 + 20 * states):
        if tableau[0, states] <= tolerance * 0.75:
            break
        leaving, lowest, value = 0, 0.0, 0.0
        for row in range(1, support[0] + 1):
            value += tableau[row, states] * lp.vector[support[row]]
            if tableau[row, states] < lowest:
                leaving, lowest = row, tableau[row, states]
        if leaving:
            label, scale = ~support[leaving], 1.0
            _retire(lp, leaving)
        else:
            label, height = highest(lp, table, 0 * walls, walls)
            if height <= noise:
                label, height = highest(lp, table, walls, end)
                if value - height > tolerance / 2:
                    return WITNESS, value - height
            scale = _express(lp, table, label, label >= walls)
        if not _pivot(lp, label, scale, noise):
            break
    bound = _dual_bound(lp, table, walls)
    return COVERED if bound <= tolerance else OPEN, bound


@inner_kernel
def highest(lp: Simplex, table: Floats, first: int, end: int) -> tuple[int, float]:
    """The highest of the columns `first:end` at the tableau's belief. Leaves all their scores."""
    if first == end:
        return first, -np.inf
    scores, support, last = lp.scores[first:end], lp.support, len(lp.vector)
    size = support[0]
    for row in range(1, size + 1, 2):
        other = min(row + 1, size)
        one, two = table[support[row], first:end], table[support[other], first:end]
        weight = lp.tableau[row, last]
        other_weight = lp.tableau[other, last] if other > row else 0.0
        if row == 1:
            for j in range(len(scores)):
                scores[j] = weight * one[j] + other_weight * two[j]
        else:
            for j in range(len(scores)):
                scores[j] += weight * one[j] + other_weight * two[j]
    best = _argmax(scores)
    return first + best, scores[best]


@inner_kernel
def _argmax(scores: Floats) -> int:
    best, top = 0, scores[0]
    for j in range(len(scores)):
        if scores[j] > top:
            best, top = j, scores[j]
    return best


@inner_kernel
def _retire(lp: Simplex, row: int) -> None:
    """Move a state's row out of the support, to the spare place."""
    tableau, last = lp.tableau, lp.support[0]
    for j in range(tableau.shape[1]):
        tableau[row, j], tableau[last, j] = tableau[last, j], tableau[row, j]
    lp.support[row] = lp.support[last]
    lp.support[0] = last - 1


@inner_kernel
def _express(lp: Simplex, table: Floats, column: int, is_rival: bool) -> float:
    """Write a constraint's slack in the spare row. Returns the scale that makes it of size 1."""
    tableau, gaps, states = lp.tableau, lp.work, len(lp.vector)
    spare, share, size = lp.support[0] + 1, 1.0 if is_rival else 0.0, 1e-300
    for state in range(states):
        gaps[state] = share * lp.vector[state] - table[state, column]
        size = max(size, abs(gaps[state]))
    for j in range(states):
        label = lp.non_basic[j]
        tableau[spare, j] = (gaps[~label] if label < 0 else 0.0) - share * tableau[0, j]
    tableau[spare, states] = -share * tableau[0, states]
    for row in range(1, spare):
        gap = gaps[lp.support[row]]
        for j in range(states + 1):
            tableau[spare, j] += gap * tableau[row, j]
    return 1 / size


@inner_kernel
def _pivot(lp: Simplex, label: int, scale: float, noise: float) -> bool:
    """Make the spare row's variable non-basic, unless it is not negative or cannot be raised."""
    tableau, states, spare = lp.tableau, len(lp.vector), lp.support[0] + 1
    # Adding noise to each cost favours large pivots among near ties, as Harris's ratio test does.
    entering, pivot, cost = -1, 0.0, 1.0
    for j in range(states):
        price = noise + max(-tableau[0, j], 0.0)
        if tableau[spare, j] * cost > pivot * price:
            entering, pivot, cost = j, tableau[spare, j], price
    if entering < 0 or tableau[spare, states] >= 0:
        return False
    tableau[0, entering] = min(tableau[0, entering], 0.0)
    tableau[spare, entering] = -1 / scale
    factor = -1 / pivot
    for j in range(states + 1):
        tableau[spare, j] *= factor
    for row in range(spare):
        factor, tableau[row, entering] = tableau[row, entering], 0.0
        for j in range(states + 1):
            tableau[row, j] += factor * tableau[spare, j]
    if lp.non_basic[entering] < 0:
        lp.support[0], lp.support[spare] = spare, ~lp.non_basic[entering]
    lp.non_basic[entering], lp.scale[entering] = label, scale
    return True


@inner_kernel
def _dual_bound(lp: Simplex, table: Floats, walls: int) -> float:
    """The most by which the vector exceeds the dual's mixture of rivals and walls in any state."""
    excess, states, total = lp.work, len(lp.vector), 0.0
    for state in range(states):
        excess[state] = 0.0
    for j in range(states):
        column, weight = lp.non_basic[j], -lp.tableau[0, j] * lp.scale[j]
        if column >= 0 and 0 < weight < 1e150:
            share = 1.0 if column >= walls else 0.0
            total += share * weight
            for state in range(states):
                gap = share * lp.vector[state] - table[state, column]
                excess[state] += weight * (gap - ROUNDING * abs(gap))
    return excess[_argmax(excess)] / total if total > 0 else np.inf
