"""The linear equations of a chain that ends, by whichever method its shape calls for."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.bicgstab import Splitting, bicgstab, split
from beliefkit.solvers.chains.elimination import Envelope, eliminate, envelope_of, substitute
from beliefkit.solvers.chains.products import prefetch_rows
from beliefkit.solvers.chains.timing import within
from beliefkit.solvers.clock import Clock

EPSILON = 2.0**-52
REDUCTION = 1e-10  # of the residual, in each round of refinement
REFINEMENTS = 8
MOST_CELLS, MOST_WORK = 1e8, 5e10  # for elimination as a last resort


class Equations:
    """leak[i] * x[i] + sum over j of moves[i, j] * (x[i] - x[j]) = right[i], for any `right`.

    A narrow band is eliminated. Otherwise BiCGSTAB goes first, and a sparse LU factorisation takes
    over if it stalls: the graphs that would fill the factors are those that mix fast. Both lose
    every digit on a passage of 1e16 steps, which only elimination can solve.

    BiCGSTAB is quickest if the chain mostly moves to states of higher `rank`.
    """

    def __init__(self, moves: Rows, leak: Floats, clock: Clock, rank: Floats | None = None) -> None:
        self.moves, self.leak, self.clock, self._rank = moves, leak, clock, rank
        self._direct: Callable[[Floats], Floats] | None = None
        envelope = envelope_of(moves)
        self.is_eliminated = _is_narrow(moves, envelope)
        self.is_precise = True  # no exact solve has failed
        if self.is_eliminated:
            self._direct = partial(substitute, eliminate(moves, leak, envelope))

    def transposed(self, extra_leak: Floats | float = 0.0) -> "Equations":
        """For expected visits, with `right` the start distribution."""
        moves = Rows.of(self.moves.matrix(len(self.leak)).T)
        surplus = self.moves.sums(self.moves.weight) - moves.sums(moves.weight)
        return Equations(moves, self.leak + extra_leak + surplus, self.clock)

    def solve(self, right: Floats) -> Floats:
        """Exact up to rounding, even beside states with far larger values."""
        if not right.any():
            return np.zeros(len(right))
        if not self.find_band():
            result, converged = self._refine(right)
            envelope = self._band[2]
            if converged or envelope.cells > MOST_CELLS or envelope.work > MOST_WORK:
                self.is_precise &= converged
                return result
            self._eliminate_band()
        return self.estimate(right, REDUCTION)

    def estimate(self, right: Floats, reduction: float) -> Floats:
        """A solution whose residual is about `reduction` times `right`, or less."""
        if self._direct is None:
            if (result := bicgstab(self._splitting, right, reduction, self.clock)) is not None:
                return result
            if not self.find_band():
                self._direct = within(self.clock, self._factorise)
        assert self._direct is not None
        return self._direct(right)

    def find_band(self) -> bool:
        """Eliminate the states if some other order makes a narrow band. Says whether they are."""
        if not self.is_eliminated and _is_narrow(*self._band[1:]):
            self._eliminate_band()
        return self.is_eliminated

    def _refine(self, right: Floats) -> tuple[Floats, bool]:
        sizes = np.abs(right[right != 0])
        result, size = np.zeros(len(right)), sizes.max()
        target = EPSILON * max(float(np.quantile(sizes, 0.05)), 1e-15 * size)
        for _ in range(REFINEMENTS):
            correction = self.estimate(right, max(REDUCTION, 0.1 * target / size))
            result += correction
            right = residual_of(self.moves, self.leak, right, correction)
            if not target < (size := np.abs(right).max()) < np.inf:
                break
        return result, bool(size <= 1e4 * target)

    @cached_property
    def _band(self) -> tuple[Indices, Rows, Envelope]:
        """The states in an order that keeps neighbours close, and their moves in that order."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        matrix = self.moves.matrix(len(self.leak))
        order = reverse_cuthill_mckee(matrix)
        moves = Rows.of(matrix[order][:, order])
        return order, moves, envelope_of(moves)

    def _eliminate_band(self) -> None:
        order, moves, envelope = self._band
        factors = within(self.clock, lambda: eliminate(moves, self.leak[order], envelope))
        place = np.argsort(order)
        self._direct = lambda right: substitute(factors, right[order])[place]
        self.is_eliminated = True

    @cached_property
    def _splitting(self) -> Splitting:
        order = np.arange(len(self.leak)) if self._rank is None else np.argsort(self._rank)[::-1]
        return split(self.moves, self.leak, order.astype(np.int32))

    def _factorise(self) -> Callable[[Floats], Floats]:
        from scipy.sparse.linalg import splu

        diagonal = self.leak + self.moves.sums(self.moves.weight)
        diagonal *= 1 + 4 * EPSILON  # so that rounding leaves a pivot
        matrix = sparse.diags_array(diagonal) - self.moves.matrix(len(diagonal))
        solve: Callable[[Floats], Floats] = splu(matrix.tocsc(), diag_pivot_thresh=0.0).solve
        return solve


def _is_narrow(moves: Rows, envelope: Envelope) -> bool:
    size = len(moves.column) + len(moves.first)
    most_cells = max(2e5, min(30 * size, 5e6), 6 * size)
    return envelope.work <= max(2e7, 60 * size) and envelope.cells <= most_cells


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
