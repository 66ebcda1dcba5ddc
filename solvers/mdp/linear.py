"""The linear equations of a chain that ends, by whichever method its shape calls for."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.mdp.bellman import EPSILON
from beliefkit.solvers.mdp.elimination import eliminate, envelope_of, substitute
from beliefkit.solvers.mdp.krylov import Splitting, bicgstab, split
from beliefkit.solvers.mdp.prefetch import prefetch_rows
from beliefkit.solvers.mdp.timing import within
from beliefkit.solvers.problem import Clock

REDUCTION = 1e-10  # of the residual, in each round of refinement
REFINEMENTS = 8


class Equations:
    """leak[i] * x[i] + sum over j of moves[i, j] * (x[i] - x[j]) = right[i], for any `right`.

    A narrow band is eliminated. Otherwise BiCGSTAB goes first, and a sparse LU factorisation takes
    over if it stalls: the graphs that would fill the factors are those that mix fast.
    """

    def __init__(self, moves: Rows, leak: Floats, clock: Clock) -> None:
        self.moves, self.leak, self.clock = moves, leak, clock
        self._direct: Callable[[Floats], Floats] | None = None
        envelope, size = envelope_of(moves), len(moves.column) + len(leak)
        self.is_narrow = envelope.work <= max(2e7, 60 * size) and envelope.cells <= max(
            2e5, 6 * size
        )
        if self.is_narrow:
            self._direct = partial(substitute, eliminate(moves, leak, envelope))

    def transposed(self, extra_leak: Floats | float = 0.0) -> "Equations":
        """For expected visits, with `right` the start distribution."""
        moves = Rows.of(self.moves.matrix(len(self.leak)).T)
        surplus = self.moves.sums(self.moves.weight) - moves.sums(moves.weight)
        return Equations(moves, self.leak + extra_leak + surplus, self.clock)

    def solve(self, right: Floats) -> Floats:
        """Exact up to rounding, even beside states with far larger values."""
        if self.is_narrow or not right.any():
            return self.estimate(right, REDUCTION)
        sizes = np.abs(right[right != 0])
        result, size = np.zeros(len(right)), sizes.max()
        target = EPSILON * max(float(np.quantile(sizes, 0.05)), 1e-15 * size)
        for _ in range(REFINEMENTS):
            correction = self.estimate(right, max(REDUCTION, 0.1 * target / size))
            result += correction
            right = residual_of(self.moves, self.leak, right, correction)
            if not target < (size := np.abs(right).max()) < np.inf:
                break
        return result

    def estimate(self, right: Floats, reduction: float) -> Floats:
        """A solution whose residual is about `reduction` times `right`, or less."""
        if self._direct is None:
            if (result := bicgstab(self._splitting, right, reduction, self.clock)) is not None:
                return result
            self._direct = within(self.clock, self._factorise)
        return self._direct(right)

    @cached_property
    def _splitting(self) -> Splitting:
        return split(self.moves, self.leak)

    def _factorise(self) -> Callable[[Floats], Floats]:
        from scipy.sparse.linalg import splu

        diagonal = self._splitting.diagonal * (1 + 4 * EPSILON)  # so that rounding leaves a pivot
        matrix = sparse.diags_array(diagonal) - self.moves.matrix(len(diagonal))
        solve: Callable[[Floats], Floats] = splu(matrix.tocsc(), diag_pivot_thresh=0.0).solve
        return solve


@kernel
def moves_among(
    transition: Rows, rows: Indices, place: Indices, discount: float
) -> tuple[Rows, Floats]:
    """The moves and leaks of x = right + discount * transition[rows] · x.

    `place` gives each state's number among `rows`. Moving to a state with -1 is a leak.
    """
    first, leak = np.zeros(len(rows) + 1, np.int32), np.empty(len(rows))
    count = 0
    for row in rows:
        count += transition.first[row + 1] - transition.first[row]
    column, weight = np.empty(count, np.int32), np.empty(count)
    filled = np.uint64(0)
    for own, row in enumerate(rows):
        prefetch_rows(transition, rows, own)
        leaving = 0.0
        for entry in range(np.uint64(transition.first[row]), np.uint64(transition.first[row + 1])):
            other = place[np.uint32(transition.column[entry])]
            column[filled], weight[filled] = other, discount * transition.weight[entry]
            if other < 0:
                leaving += weight[filled]
            elif other != own:
                filled += np.uint64(1)
        first[own + 1], leak[own] = filled, 1 - discount + leaving
    return Rows(first, column[:filled], weight[:filled]), leak


@kernel
def residual_of(moves: Rows, leak: Floats, right: Floats, values: Floats) -> Floats:
    residual = np.empty(len(right))
    for state in range(len(right)):
        own = values[state]
        total = right[state] - leak[state] * own
        for entry in range(np.uint64(moves.first[state]), np.uint64(moves.first[state + 1])):
            total += moves.weight[entry] * (values[np.uint32(moves.column[entry])] - own)
        residual[state] = total
    return residual
