"""Lark's filter: the few vectors of a set that make up its upper envelope."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import Alarm, has_rung, kernel
from beliefkit.solvers.pomdp.exact.simplex import (
    COVERED,
    ROUNDING,
    WITNESS,
    Simplex,
    begin,
    highest,
    inner_kernel,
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
    table = np.concatenate([rivals, vectors]).T.copy()
    lp, bound = new_simplex(*table.shape), 0.0
    for column in range(len(rivals), table.shape[1]):
        if alarm[0]:
            return np.inf
        begin(lp, table, 0, len(rivals), column)
        while (result := settle(lp, table, 0, len(rivals), accuracy))[0] == WITNESS:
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
    """How many members are kept, and the most that the envelope lost, at most the tolerance."""
    live = np.empty(len(vectors), np.int32)
    states = _live_states(vectors, members, walls, live)
    if states == 0:
        return (len(members) if len(walls) else 1), 0.0
    first, end = len(walls), len(walls) + len(members)
    table = np.empty((states, end))  # walls, then kept vectors, then undecided ones
    lp = new_simplex(states, end)
    for i in range(states):
        for j in range(first):
            table[i, j] = walls[j, live[i]]
        for j in range(len(members)):
            table[i, first + j] = vectors[live[i], members[j]]
    _recall(lp, live, seed)
    debts = np.empty(vectors.shape[1])
    return _filter(lp, table, members, live, witnesses, debts, tolerance, alarm)


@inner_kernel
def _live_states(vectors: Floats, members: Indices, walls: Floats, live: Indices) -> int:
    """List the states where members differ or a wall stands. None, if walls cannot matter."""
    count, crossed = 0, len(walls) == 0
    for state in range(len(vectors)):
        differs = walled = False
        for member in members:
            if vectors[state, member] != vectors[state, members[0]]:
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
def _filter(
    lp: Simplex,
    table: Floats,
    members: Indices,
    live: Indices,
    witnesses: Floats,
    debts: Floats,  # [vector]: the most that was lost by counting on it to cover others
    tolerance: float,
    alarm: Alarm,
) -> tuple[int, float]:
    end = table.shape[1]
    walls = kept = end - len(members)
    verdict, margin, tested = WITNESS, 0.0, -1
    while not has_rung(alarm):
        if verdict == COVERED:
            end -= 1
            _charge(lp, members, walls, debts, margin)
        else:
            best = _best(lp, table, members, kept, end) if verdict == WITNESS else end - 1
            _swap(table, members, kept, best)
            _record(lp, live, witnesses[members[kept - walls]])
            debts[members[kept - walls]] = 0.0
            kept += 1
            if best == end - 1:
                tested = -1
        if kept == end:
            break
        if tested != end - 1:
            tested = end - 1
            begin(lp, table, walls, kept, tested)
        verdict, margin = settle(lp, table, walls, kept, tolerance)

    # A vector that was needed when it was found may be covered by those found later.
    for column in range(kept - 1, walls - 1, -1):
        if kept == walls + 1 or has_rung(alarm):
            break
        member = members[column - walls]
        _recall(lp, live, witnesses[member])
        highest(lp, table, walls, kept)
        floor, close = lp.scores[column] - tolerance / 2, 0
        for score in lp.scores[walls:kept]:
            close += score >= floor
        if close > 1:
            _swap(table, members, column, kept - 1)
            begin(lp, table, walls, kept - 1, kept - 1)
            allowance = max(tolerance - debts[member], tolerance / 64)
            verdict, margin = settle(lp, table, walls, kept - 1, allowance)
            if verdict == WITNESS:
                _record(lp, live, witnesses[member])
            elif debts[member] + margin <= tolerance:
                kept -= 1
                _charge(lp, members, walls, debts, debts[member] + max(margin, 0.0))
    loss = 0.0
    for member in members[: kept - walls]:
        loss = max(loss, debts[member])
    return kept - walls, loss


@inner_kernel
def _best(lp: Simplex, table: Floats, members: Indices, first: int, end: int) -> int:
    """The highest column at the belief. Ties go to the highest overall, then to the first."""
    walls = table.shape[1] - len(members)
    best, top = highest(lp, table, first, end)
    floor = top - 8 * ROUNDING * abs(top)
    for column in range(first, end):
        if lp.scores[column] >= floor and column != best:
            lead = size = 0.0
            for state in range(len(table)):
                lead += table[state, column] - table[state, best]
                size += 8 * ROUNDING * abs(table[state, best])
            if lead > size or (lead >= -size and members[column - walls] < members[best - walls]):
                best = column
    return best


@inner_kernel
def _swap(table: Floats, members: Indices, one: int, other: int) -> None:
    for state in range(len(table)):
        table[state, one], table[state, other] = table[state, other], table[state, one]
    one, other = one - table.shape[1], other - table.shape[1]
    members[one], members[other] = members[other], members[one]


@inner_kernel
def _charge(lp: Simplex, members: Indices, walls: int, debts: Floats, loss: float) -> None:
    """Note a loss against the rivals that covered the tested vector."""
    if loss > 0:
        for column in lp.non_basic:
            if column >= walls:
                debts[members[column - walls]] = max(debts[members[column - walls]], loss)


@inner_kernel
def _record(lp: Simplex, live: Indices, belief: Floats) -> None:
    for state in range(len(belief)):
        belief[state] = 0.0
    for row in range(1, lp.support[0] + 1):
        belief[live[lp.support[row]]] = max(lp.tableau[row, len(lp.vector)], 0.0)


@inner_kernel
def _recall(lp: Simplex, live: Indices, belief: Floats) -> None:
    size, states = 0, len(lp.vector)
    for i in range(states):
        if belief[live[i]] > 0:
            size += 1
            lp.support[size], lp.tableau[size, states] = i, belief[live[i]]
    if size == 0:
        size, lp.support[1], lp.tableau[1, states] = 1, 0, 1.0
    lp.support[0] = size
