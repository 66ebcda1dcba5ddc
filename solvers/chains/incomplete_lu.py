"""An incomplete factorisation that changes only the pivots.

Divided by the pivots, the matrix is D - L - U, and is approximated by (I - L) (I - U).
"""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import ONE, kernel
from beliefkit.solvers.chains.moves import Moves
from beliefkit.solvers.chains.prefetch import prefetch_rows
from beliefkit.solvers.chains.triangles import Triangles


def incomplete_lu(moves: Moves, order: Indices, relaxation: float) -> tuple[Triangles, Floats]:
    """The factors, and D - 2.

    `relaxation` is the share of the fill that goes to the pivots (Axelsson and Lindskog 1986).
    At 0, a solve with the factors is a symmetric Gauss-Seidel sweep.
    """
    states, rows = len(order), moves.row[order]
    triangles = Triangles.allocate(order, moves.transition.entries_in(rows))
    place, diagonal_less_two = np.empty(states, np.int32), np.empty(states)
    place[order] = np.arange(states, dtype=np.int32)
    ordered = moves._replace(row=rows, leak=moves.leak[order])
    _split(ordered, place, relaxation, triangles, diagonal_less_two, np.zeros(states))
    return triangles, diagonal_less_two


@kernel
def _split(
    moves: Moves,
    place: Indices,
    relaxation: float,
    triangles: Triangles,
    diagonal_less_two: Floats,
    upper: Floats,
) -> None:
    """Fill in L, U, the pivots and D - 2. `upper` starts at 0, and gets the row sums of U."""
    source, (first, column, weight) = moves.transition, triangles.rows
    for row in range(len(place)):
        prefetch_rows(source, moves.row, row)
        taken = moves.row[row]
        entry, stop = np.uint64(source.first[taken]), np.uint64(source.first[taken + 1])
        first[row + 1] = first[row] + source.first[taken + 1] - source.first[taken]
        front, back = first[row], first[row + 1]  # L grows from the front, and U from the back
        leaving, rising, fill = moves.leak[row], 0.0, 0.0
        while entry < stop:
            other = place[np.uint32(source.column[entry])]
            chance = moves.discount * source.weight[entry] if other != row else 0.0
            is_lower = other < row
            front, back = front + is_lower, back - (not is_lower)
            slot = np.uint32(front - 1 if is_lower else back)
            column[slot], weight[slot] = other, chance
            leaving += chance
            rising += 0.0 if is_lower else chance
            fill += chance * upper[np.uint32(other)]
            entry += ONE
        pivot = leaving - relaxation * fill
        triangles.first_upper[row], triangles.pivot[row], inverse = front, pivot, 1 / pivot
        diagonal_less_two[row], upper[row] = leaving * inverse - 2, rising * inverse
        for stored in range(np.uint64(first[row]), np.uint64(first[row + 1])):
            weight[stored] *= inverse
