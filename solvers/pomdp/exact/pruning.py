"""Lark's filter: the few vectors of a set that make up its upper envelope."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import Alarm, has_rung, inner_kernel, kernel
from beliefkit.solvers.pomdp.exact.lanes import WIDTH, greatest, load
from beliefkit.solvers.pomdp.exact.simplex import (
    BASIC,
    BELIEF,
    COVERED,
    NON_BASIC,
    ROUNDING,
    SPARE,
    SUPPORT,
    WITNESS,
    Simplex,
    begin,
    bound_others,
    highest,
    new_simplex,
    settle,
)


def prune(vectors: Floats, tolerance: float, alarm: Alarm) -> tuple[Indices, Floats, float]:
    """Which of `vectors` [state, vector] to keep, a belief where each is best, and the loss.

    No belief loses more than the loss, which is within the tolerance. Of equal vectors the first
    is kept. The result means nothing if the alarm has rung.
    """
    states, count = vectors.shape
    members, witnesses = np.arange(count, dtype=np.int32), np.empty((count, states))
    witnesses[0] = seed = np.full(states, 1 / states)
    count, loss = sift(vectors, members, witnesses[:0], seed, witnesses, tolerance, alarm)
    kept = np.sort(members[:count])
    return kept, witnesses[kept], loss


def excess(vectors: Floats, rivals: Floats, accuracy: float, alarm: Alarm) -> float:
    """An upper bound on how far one envelope rises above another; both are [vector, state].

    It is at most four times the true figure, or else within the accuracy.
    """
    table = np.concatenate([rivals, vectors]).T
    lp, bound = new_simplex(len(table), 0, table.shape[1]), 0.0
    lp.table[: len(table), : table.shape[1]] = table
    for column in range(len(rivals), table.shape[1]):
        if alarm[0]:
            return np.inf
        begin(lp, len(rivals), column)
        while (result := settle(lp, len(rivals), accuracy))[0] == WITNESS:
            accuracy = 4 * result[1]
        bound = max(bound, result[1])
    return bound


@kernel
def sift(
    vectors: Floats,  # [state, vector]
    members: Indices,  # the vectors to choose from; those kept are moved to the front
    walls: Floats,  # [wall, state]: only beliefs with wall @ belief <= 0 count
    seed: Floats,  # [state]: one such belief
    witnesses: Floats,  # [vector, state]: receives a belief where each kept vector is best
    tolerance: float,
    alarm: Alarm,
) -> tuple[int, float]:
    """How many members are kept, and the most that the envelope lost, at most the tolerance.

    The table's columns are the walls, then the vectors that are kept, then the undecided ones.
    Its last row holds each kept vector's debt: the most that was lost by counting on it.
    """
    live = np.empty(len(vectors), np.int32)
    states = _live_states(vectors, members, walls, live)
    if states == 0:
        return (len(members) if len(walls) else 1), 0.0
    first, end = len(walls), len(walls) + len(members)
    lp = new_simplex(states, first, end)
    _fill(lp, vectors, members, walls, live)
    _recall(lp, live, seed)
    kept, verdict, margin, tested = first, WITNESS, 0.0, -1
    while not has_rung(alarm):
        if verdict == COVERED:
            end = _discard(lp, members, kept, end - 1, margin, tolerance)
        else:
            best = _best(lp, members, kept, end) if verdict == WITNESS else end - 1
            _record(lp, live, witnesses, members[best - first])
            _swap(lp, members, kept, best)
            kept, tested = kept + 1, -1 if best == end - 1 else tested
        if kept == end:
            break
        if tested != end - 1:
            tested = end - 1
            begin(lp, kept, tested)
        verdict, margin = settle(lp, kept, tolerance)

    # A vector that was needed when it was found may be covered by those found later.
    for column in range(kept - 1, first - 1, -1):
        if kept == first + 1 or has_rung(alarm):
            break
        _swap(lp, members, column, kept - 1)
        member, debt = members[kept - 1 - first], lp.table[states + 1, kept - 1]
        _recall(lp, live, witnesses[member])
        if _lead(lp, kept - 1) <= tolerance / 2:
            begin(lp, kept - 1, kept - 1)
            verdict, margin = settle(lp, kept - 1, max(tolerance - debt, tolerance / 64))
            if verdict == WITNESS:
                _record(lp, live, witnesses, member)
            elif debt + margin <= tolerance:
                kept -= 1
                _charge(lp, debt + max(margin, 0.0))
    loss = 0.0
    for column in range(first, kept):
        loss = max(loss, lp.table[states + 1, column])
    return kept - first, loss


@inner_kernel
def _live_states(vectors: Floats, members: Indices, walls: Floats, live: Indices) -> int:
    """List the states where members differ or a wall stands. None, if walls cannot matter."""
    count, crossed = 0, len(walls) == 0
    for state in range(len(vectors)):
        differs = walled = False
        for i in range(1, len(members)):
            if vectors[state, members[i]] != vectors[state, members[0]]:
                differs = True
                break
        for wall in range(len(walls)):
            if walls[wall, state] != 0:
                walled = True
                break
        crossed |= differs and walled
        live[count] = state
        count += differs or walled
    return count if crossed else 0


@inner_kernel
def _fill(lp: Simplex, vectors: Floats, members: Indices, walls: Floats, live: Indices) -> None:
    for i in range(lp.states):
        state = live[i]
        for j in range(len(walls)):
            lp.table[i, j] = walls[j, state]
        for j in range(len(members)):
            lp.table[i, len(walls) + j] = vectors[state, members[j]]


@inner_kernel
def _best(lp: Simplex, members: Indices, first: int, end: int) -> int:
    """The highest column at the belief. Ties go to the highest overall, then to the first."""
    table, _, _, states, walls = lp
    best, top = highest(lp, first, end)
    floor = top - 8 * ROUNDING * abs(top)
    for block in range(first, end, WIDTH):
        if greatest(load(table, states, block)) < floor:
            continue
        for column in range(block, min(block + WIDTH, end)):
            if table[states, column] >= floor and column != best:
                lead = doubt = 0.0
                for state in range(states):
                    lead += table[state, column] - table[state, best]
                    doubt += 8 * ROUNDING * abs(table[state, best])
                earlier = members[column - walls] < members[best - walls]
                if lead > doubt or (lead >= -doubt and earlier):
                    best = column
    return best


@inner_kernel
def _lead(lp: Simplex, column: int) -> float:
    """How far a column is above the rivals before it, at the belief."""
    return highest(lp, column, column + 1)[1] - highest(lp, lp.walls, column)[1]


@inner_kernel
def _discard(
    lp: Simplex, members: Indices, first: int, end: int, margin: float, tolerance: float
) -> int:
    """Drop those of `first:end` that are covered as the tested vector was. Gives the new end."""
    if end > first + 2:
        bound_others(lp, first, end)
        for column in range(end - 1, first - 1, -1):
            if lp.table[lp.states, column] <= tolerance:
                margin, end = max(margin, lp.table[lp.states, column]), end - 1
                if column < end:
                    _swap(lp, members, column, end)
    if margin > 0:
        _charge(lp, margin)
    return end


@inner_kernel
def _swap(lp: Simplex, members: Indices, one: int, other: int) -> None:
    table = lp.table
    for row in range(len(table)):
        table[row, one], table[row, other] = table[row, other], table[row, one]
    one, other = one - lp.walls, other - lp.walls
    members[one], members[other] = members[other], members[one]


@inner_kernel
def _charge(lp: Simplex, loss: float) -> None:
    """Note a loss against the rivals that covered a vector, in case they are dropped in turn."""
    for j in range(lp.states):
        column = lp.labels[NON_BASIC, j]
        if column >= lp.walls:
            lp.table[lp.states + 1, column] = max(lp.table[lp.states + 1, column], loss)


@inner_kernel
def _record(lp: Simplex, live: Indices, witnesses: Floats, member: int) -> None:
    for state in range(witnesses.shape[1]):
        witnesses[member, state] = 0.0
    for row in range(SUPPORT, lp.labels[SPARE, 0]):
        witnesses[member, live[lp.labels[BASIC, row]]] = max(lp.tableau[BELIEF, row - SUPPORT], 0.0)


@inner_kernel
def _recall(lp: Simplex, live: Indices, belief: Floats) -> None:
    """Make this the tableau's belief; or the first live state, if it holds none of them."""
    _, tableau, labels, states, _ = lp
    row, labels[BASIC, SUPPORT], tableau[BELIEF, 0] = SUPPORT, 0, 1.0
    for i in range(states):
        if belief[live[i]] > 0:
            labels[BASIC, row], tableau[BELIEF, row - SUPPORT] = i, belief[live[i]]
            row += 1
    labels[SPARE, 0] = max(row, SUPPORT + 1)
