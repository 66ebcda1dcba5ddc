"""GTH elimination (Grassmann, Taksar and Heyman 1985) of a banded chain, in skyline storage.

This is Gaussian elimination in which each pivot is the sum of what leaves a state, and never a
difference. So a probability of 1e-15 is handled as exactly as one of 0.5.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.moves import Moves
from beliefkit.solvers.chains.prefetch import prefetch_rows
from beliefkit.solvers.clock import Clock

WORK_BETWEEN_CLOCK_READS = 1e8  # multiplications
# A band is narrow if eliminating it costs about as much as a few BiCGSTAB iterations.
NEGLIGIBLE_WORK, WORK_PER_ENTRY = 2e7, 60
NEGLIGIBLE_CELLS, CELLS_PER_ENTRY = 2e5, 6
MODEST_CELLS, MODEST_CELLS_PER_ENTRY = 5e6, 30


class Skyline(NamedTuple):
    """A chain, or its LU factors. Each row keeps the stretch of columns that can fill in."""

    begin: Indices  # [row]: its first column
    end: Indices  # [row]: one past its last
    origin: NDArray[np.int64]  # [row]: where its column 0 would be in `cells`
    cells: Floats
    leak: Floats  # [row]
    pivot: Floats  # [row]: zero at the last state of each class that nothing leaves

    def solve(self, right: Floats) -> Floats:
        result = right.copy()
        substitute(self, result)
        return result


class Band:
    """The shape of a chain's skyline, and the cost of eliminating it."""

    def __init__(self, moves: Moves) -> None:
        self._moves, states = moves, len(moves.row)
        self._begin, self._end = np.empty(states, np.int32), np.empty(states, np.int32)
        entries, self.cells, self.work = _measure(moves, self._begin, self._end)
        size = entries + states
        modest = min(MODEST_CELLS, MODEST_CELLS_PER_ENTRY * size)
        fits = self.cells <= max(NEGLIGIBLE_CELLS, modest, CELLS_PER_ENTRY * size)
        self.is_narrow: bool = fits and self.work <= max(NEGLIGIBLE_WORK, WORK_PER_ENTRY * size)

    def factorise(self, clock: Clock) -> Skyline:
        stops = (self._end - self._begin).cumsum(dtype=np.int64)
        origin, cells, leak = stops - self._end, np.zeros(self.cells), self._moves.leak.copy()
        skyline = Skyline(self._begin, self._end, origin, cells, leak, np.empty(len(leak)))
        _load(self._moves, origin, cells)
        rows_at_once = 1 + int(len(leak) * WORK_BETWEEN_CLOCK_READS / (1 + self.work))
        for done in range(0, len(leak), rows_at_once):
            if done:
                clock.check()
            eliminate(skyline, done, min(done + rows_at_once, len(leak)))
        return skyline


@kernel
def _measure(moves: Moves, begin: Indices, end: Indices) -> tuple[int, int, float]:
    """Write each row's stretch. Gives the entries, the cells, and roughly the multiplications."""
    first, column, _ = moves.transition
    entries, cells, work, reach = 0, 0, 0.0, 0
    for state in range(len(begin)):
        start, stop = first[moves.row[state]], first[moves.row[state] + 1]
        lowest = highest = state
        if start < stop:
            lowest, highest = min(state, column[start]), max(state, column[stop - 1])
        reach = max(reach, highest + 1)
        begin[state], end[state] = lowest, reach
        entries += stop - start
        cells += reach - lowest
        work += (state - lowest) * (reach - state)
    return entries, cells, work


@kernel
def _load(moves: Moves, origin: NDArray[np.int64], cells: Floats) -> None:
    first, column, weight = moves.transition
    for state in range(len(origin)):
        prefetch_rows(moves.transition, moves.row, state)
        row = moves.row[state]
        for entry in range(np.uint64(first[row]), np.uint64(first[row + 1])):
            cells[np.uint64(origin[state] + column[entry])] = moves.discount * weight[entry]


@kernel(fused=True)
def eliminate(skyline: Skyline, first_row: int, end_row: int) -> None:
    """Overwrite these rows' moves and leaks with their factors. Earlier rows must be done."""
    begin, end, origin, cells, leak, pivot = skyline
    for row in range(first_row, end_row):
        own, leaving = origin[row], leak[row]
        for state in range(np.int64(begin[row]), row):
            chance = cells[own + state]
            if pivot[state] == 0:
                leaving += chance
            elif chance != 0:  # replace the move to `state` by the moves out of it
                share = cells[own + state] = chance / pivot[state]
                leaving += share * leak[state]
                source, target = np.uint64(origin[state] + state + 1), np.uint64(own + state + 1)
                for offset in range(np.uint64(end[state] - state - 1)):
                    cells[target + offset] += share * cells[source + offset]
        leak[row] = leaving
        for place in range(np.uint64(own + row + 1), np.uint64(own + end[row])):
            leaving += cells[place]
        pivot[row] = leaving


@kernel(fused=True)
def substitute(factors: Skyline, vector: Floats) -> None:
    """Overwrite a right side with the solution, taking x = 0 at each zero pivot."""
    begin, end, origin, cells, _, pivot = factors
    for row in range(len(vector)):
        total, own = vector[row], origin[row]
        for column in range(np.int64(begin[row]), row):
            total += cells[np.uint64(own + column)] * vector[np.uint64(column)]
        vector[row] = total if pivot[row] != 0 else 0.0
    for row in range(len(vector) - 1, -1, -1):
        total, own = vector[row], origin[row]
        for column in range(row + 1, np.int64(end[row])):
            total += cells[np.uint64(own + column)] * vector[np.uint64(column)]
        vector[row] = total / pivot[row] if pivot[row] != 0 else 0.0
