"""Solving the linear equations of a chain that ends, by whichever method its shape calls for."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.solvers.chains import sparse_lu
from beliefkit.solvers.chains.bicgstab import BiCGSTAB, MultigridBiCGSTAB, Stalled
from beliefkit.solvers.chains.moves import Moves
from beliefkit.solvers.chains.products import EPSILON
from beliefkit.solvers.chains.skyline import Band
from beliefkit.solvers.clock import Clock

DirectSolver: TypeAlias = Callable[[Floats], Floats]

REDUCTION = 1e-10  # of the residual, in each round of iterative refinement
REFINEMENTS = 8
AMPLE_LEAK = 5e-3  # if every state leaks this much, BiCGSTAB is quicker than looking for a band
MOST_WORK = 5e10  # multiplications, for elimination where refinement has failed
CHEAP_WORK = 3e8  # multiplications, up to which a band is quicker than multigrid
MOST_CELLS = 1e8  # in a band
BAND_SPEED = 4  # how many times as fast a multiplication is in a band as in sparse factors
MESH_WIDTH = 0.05  # a mesh has a band that covers less than this share of its matrix


class _Reordered(NamedTuple):
    order: Indices  # of the states, keeping neighbours close
    band: Band  # in that order


class Equations:
    """x = right + Q x, for any right side.

    A narrow band is eliminated. Otherwise BiCGSTAB goes first, and is quickest if the chain mostly
    moves to states of higher `rank`. If it stalls, elimination takes over; but where that would be
    costly, multigrid is tried before it.
    """

    def __init__(self, moves: Moves, clock: Clock, rank: Floats | None = None) -> None:
        self._moves, self._clock, self._rank = moves, clock, rank
        self._direct: DirectSolver | None = None
        self._has_stalled = False
        self.is_precise = True  # whether every `solve` so far was exact up to rounding
        band = Band(moves)
        self.is_banded = band.is_narrow
        if band.is_narrow:
            self._direct = band.factorise(clock).solve

    def solve(self, right: Floats) -> Floats:
        """Exact up to rounding, even beside states with far larger values."""
        if not right.any():
            return np.zeros(len(right))
        if self._direct is None and self._moves.leak.min() < AMPLE_LEAK:
            self.look_for_band()
        while self._direct is None:
            with suppress(Stalled):
                result, converged = self._refine(right)
                if converged or (not self._has_stalled and self._reordered.band.work > MOST_WORK):
                    self.is_precise &= converged
                    return result
            self._escalate()
        return self._direct(right)

    def estimate(self, right: Floats, reduction: float) -> Floats:
        """A rough solution, which aims for a residual of `reduction` times `right`."""
        while self._direct is None:
            with suppress(Stalled):
                return self._iterative.solve(right, reduction)
            self._escalate()
        return self._direct(right)

    def transposed(self, extra_leak: Floats | float = 0.0) -> "Equations":
        """x = right + Qᵀ x: the expected visits, if `right` is the start distribution."""
        forward = self._matrix
        backward = Rows.of(forward.matrix(len(self._moves.row)).T)
        net_outflow = forward.sums(forward.weight) - backward.sums(backward.weight)
        leak = self._moves.leak + extra_leak + net_outflow
        return Equations(Moves.of(backward, leak), self._clock)

    def look_for_band(self) -> None:
        """Eliminate the states now, if some other order of them makes a narrow band."""
        if self._direct is None and self._reordered.band.is_narrow:
            self._direct, self.is_banded = self._eliminate_band(), True

    def _escalate(self) -> None:
        """Go on to the next method."""
        self.look_for_band()
        if self._direct is not None:
            return
        affordable = MOST_WORK if self._is_mesh else CHEAP_WORK
        if not self._has_stalled and self._reordered.band.work > affordable:
            self._iterative = MultigridBiCGSTAB(self._moves, self._clock)
        else:
            self._direct = self._eliminate_sparsely() or self._eliminate_band()
        self._has_stalled = True

    def _eliminate_band(self) -> DirectSolver:
        order, band = self._reordered
        factors, place = band.factorise(self._clock), np.argsort(order)
        return lambda right: factors.solve(right[order])[place]

    def _eliminate_sparsely(self) -> DirectSolver | None:
        """Gives up once it has taken as long as the band would, provided that the band fits."""
        band, leak = self._reordered.band, self._moves.leak
        factors = sparse_lu.factorise(
            self._matrix,
            leak,
            self._clock,
            is_mesh=self._is_mesh,
            most_work=band.work / BAND_SPEED if band.cells <= MOST_CELLS else np.inf,
        )
        return None if factors is None else factors.solve

    def _refine(self, right: Floats) -> tuple[Floats, bool]:
        """Iterative refinement, until the residual is a rounding error in the smaller right sides.

        Also says whether that worked. It cannot if the chain takes some 1e16 steps to end.
        """
        sizes = np.abs(right[right != 0])
        result, size = np.zeros(len(right)), sizes.max()
        target = EPSILON * max(float(np.quantile(sizes, 0.05)), 1e-15 * size)
        for _ in range(REFINEMENTS):
            correction = self._iterative.solve(right, max(REDUCTION, 0.1 * target / size))
            result += correction
            right = self._moves.residual(right, correction)
            size = np.abs(right).max()
            if not target < size < np.inf:
                break
        return result, bool(size <= 1e4 * target)

    @property
    def _is_mesh(self) -> bool:
        return self._reordered.band.cells < MESH_WIDTH * len(self._moves.row) ** 2

    @cached_property
    def _iterative(self) -> BiCGSTAB | MultigridBiCGSTAB:
        if self._rank is None:
            order = np.arange(len(self._moves.row), dtype=np.int32)
        else:
            order = np.argsort(self._rank)[::-1].astype(np.int32)
        return BiCGSTAB(self._moves, order, self._clock)

    @cached_property
    def _matrix(self) -> Rows:
        return self._moves.matrix()

    @cached_property
    def _reordered(self) -> _Reordered:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        matrix = self._matrix.matrix(len(self._moves.row))
        order = reverse_cuthill_mckee(matrix)
        moves = Moves.of(Rows.of(matrix[order][:, order]), self._moves.leak[order])
        return _Reordered(order, Band(moves))
