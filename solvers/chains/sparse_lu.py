"""GTH elimination of any sparse chain, row by row in a fill-reducing order.

Unlike a library's LU, it never subtracts (see `skyline`), and it can stop at a time limit.
"""

import heapq

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import ONE, kernel, wide
from beliefkit.solvers.chains.triangles import Triangles
from beliefkit.solvers.clock import Clock

WORK_BETWEEN_CLOCK_READS = 20_000_000


def factorise(
    matrix: Rows, leak: Floats, clock: Clock, *, is_mesh: bool, most_work: float
) -> Triangles | None:
    """The exact factors, or None if they take more than about `most_work` multiplications.

    `matrix` has no diagonal, and every state must lead to some leak.
    """
    if most_work < WORK_BETWEEN_CLOCK_READS:
        return None
    states, order = len(leak), _fill_reducing_order(matrix, is_mesh)
    matrix, leak = Rows.of(matrix.matrix(states)[order][:, order]), leak[order]
    factors, row = Triangles.allocate(order, 4 * (len(matrix.column) + states)), 0
    while row < states and most_work > 0:
        clock.check()
        first, column, weight = factors.rows
        if first[row] + states > len(column):
            room = 2 * len(column)
            factors = factors._replace(
                rows=Rows(first, np.resize(column, room), np.resize(weight, room))
            )
        row, work = _eliminate_rows(matrix, leak, factors, row)
        most_work -= work
    return factors if row == states else None


def _fill_reducing_order(matrix: Rows, is_mesh: bool) -> Indices:
    """scipy offers its orderings only with a factorisation, so ask for one that drops everything.

    Minimum degree halves the fill on a mesh, but takes quadratic time on a well-connected graph.
    """
    from scipy.sparse.linalg import spilu

    states = len(matrix.first) - 1
    dominant = (states + 1.0) * sparse.eye_array(states) - matrix.matrix(states)
    ordering = "MMD_AT_PLUS_A" if is_mesh else "COLAMD"
    dropped = spilu(dominant.tocsc(), drop_tol=1.0, fill_factor=1, permc_spec=ordering)
    return np.argsort(dropped.perm_c).astype(np.int32)


@kernel(allocates=True, fused=True)
def _eliminate_rows(matrix: Rows, leak: Floats, factors: Triangles, row: int) -> tuple[int, int]:
    """Go on from `row` while there is room, for a slice of time.

    Gives the first row not done, and the work. A finished row's `leak` is divided by its pivot.
    """
    (first, column, weight), first_upper, pivot, _ = factors
    states, work = len(leak), 0
    dense, listed_by = np.zeros(states), np.full(states, -1, np.int32)
    while row < states and first[row] + states <= len(column) and work < WORK_BETWEEN_CLOCK_READS:
        heap, listed_by[row] = [row], row  # the columns of this row, whose weights are in `dense`
        for given in range(matrix.first[row], matrix.first[row + 1]):
            state = wide(matrix.column[given])
            dense[state], listed_by[state] = matrix.weight[given], row
            heapq.heappush(heap, state)
        filled = first[row]
        while heap[0] < row:  # replace a move to an earlier state by the moves out of it
            state = heapq.heappop(heap)
            chance, dense[state] = dense[state], 0.0
            column[filled], weight[filled], filled = state, chance, filled + 1
            leak[row] += chance * leak[state]
            entry, stop = np.uint64(first_upper[state]), np.uint64(first[state + 1])
            work += first[state + 1] - first[state]
            while entry < stop:
                onward = np.uint32(column[entry])
                dense[onward] += chance * weight[entry]
                if listed_by[onward] != row:
                    listed_by[onward] = row
                    heapq.heappush(heap, wide(onward))
                entry += ONE
        heapq.heappop(heap)  # a move to itself counts for nothing
        first_upper[row], leaving, dense[row] = filled, leak[row], 0.0
        for later in heap:
            column[filled], weight[filled], filled = later, dense[later], filled + 1
            leaving, dense[later] = leaving + dense[later], 0.0
        for stored in range(first[row], filled):
            weight[stored] /= leaving
        first[row + 1], pivot[row], leak[row] = filled, leaving, leak[row] / leaving
        row += 1
    return row, work
