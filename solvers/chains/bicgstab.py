"""BiCGSTAB (van der Vorst 1992), preconditioned by a relaxed incomplete factorisation.

Divided by the pivots, the matrix is D - L - U. The iteration runs on
(I - L)⁻¹ (D - L - U) (I - U)⁻¹, which costs one pass over the entries (Eisenstat 1981).
"""

import math

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import ONE, kernel
from beliefkit.solvers.chains.moves import Moves
from beliefkit.solvers.chains.prefetch import prefetch_rows
from beliefkit.solvers.chains.triangles import Triangles, solve_lower, solve_upper
from beliefkit.solvers.clock import Clock

RELAXATION = 0.9  # the share of the fill that goes to the pivots (Axelsson and Lindskog 1986)
FINEST_REDUCTION = 1e-12


class Stalled(Exception):
    """The residual has stopped falling."""


class BiCGSTAB:
    """It converges fastest if the chain mostly moves to states that come earlier in `order`."""

    def __init__(self, moves: Moves, order: Indices, clock: Clock) -> None:
        rows, first = moves.row[order], moves.transition.first
        self._triangles = Triangles.allocate(order, int((first[1:][rows] - first[rows]).sum()))
        self._diagonal_less_two, self._clock = np.empty(len(order)), clock
        place = np.empty(len(order), np.int32)
        place[order] = np.arange(len(order), dtype=np.int32)
        ordered = moves._replace(row=rows, leak=moves.leak[order])
        _split(ordered, place, self._triangles, self._diagonal_less_two, np.zeros(len(order)))

    def solve(self, right: Floats, reduction: float) -> Floats:
        """A solution whose residual is about `reduction` times `right`. May raise `Stalled`."""
        residual = self._triangles.forward(right)
        scale = float(np.abs(residual).max())
        if scale == 0:
            return np.zeros(len(right))
        residual /= scale
        # A state that hardly ever moves is magnified by its pivot, and would hide all the others.
        reduction *= min(1.0, 100 * float(np.abs(right).max()) / scale)
        return scale * self._triangles.backward(
            self._iterate(residual, max(reduction, FINEST_REDUCTION))
        )

    def _iterate(self, residual: Floats, target: float) -> Floats:
        states = len(residual)
        result, direction = np.zeros(states), residual.copy()
        image, second_image, spare = np.empty((3, states))
        # A random shadow residual keeps a sparse right side from breaking the recurrence down.
        shadow = np.random.default_rng(0).random(states)
        # The residual must fall tenfold in about the time that it takes to factorise a grid.
        patience = steps_left = 40 + math.isqrt(states) // 2
        size_to_beat, alignment = np.inf, _dot(shadow, residual)
        with np.errstate(all="ignore"):  # a breakdown shows as an infinite size
            while steps_left:
                self._clock.check()
                self._apply(direction, image, spare)
                slope = _dot(shadow, image)
                size = _advance(result, residual, direction, image, alignment / slope)
                if target < size < np.inf:
                    self._apply(residual, second_image, spare)
                    smoothing = _dot(second_image, residual) / _dot(second_image, second_image)
                    size = _advance(result, residual, residual, second_image, smoothing)
                if size <= target:
                    return result
                if size == np.inf:
                    break
                alignment = _dot(shadow, residual)
                _turn(direction, residual, image, smoothing, alignment / (slope * smoothing))
                steps_left -= 1
                if size < size_to_beat:
                    size_to_beat, steps_left = size / 10, patience
        raise Stalled

    def _apply(self, vector: Floats, out: Floats, spare: Floats) -> None:
        """out = u + (I - L)⁻¹ (vector + (D - 2) u), where u = (I - U)⁻¹ vector."""
        spare[:] = vector
        solve_upper(self._triangles, spare)
        np.multiply(self._diagonal_less_two, spare, out=out)
        out += vector
        solve_lower(self._triangles, out)
        out += spare


def _dot(left: Floats, right: Floats) -> np.float64:
    """Without BLAS, whose threads cost more to wake than they save here."""
    return np.float64(np.einsum("i,i", left, right))


@kernel(fastmath={"nsz", "reassoc"})
def _advance(result: Floats, residual: Floats, along: Floats, image: Floats, step: float) -> float:
    """Move the solution by `step * along`. Gives the largest residual, or inf on a breakdown."""
    size = 0.0
    for i in range(len(result)):
        result[i] += step * along[i]
        residual[i] -= step * image[i]
        size = abs(residual[i]) if abs(residual[i]) > size else size
    return size if math.isfinite(step) else np.inf


@kernel
def _turn(
    direction: Floats, residual: Floats, image: Floats, smoothing: float, momentum: float
) -> None:
    for i in range(len(direction)):
        direction[i] = residual[i] + momentum * (direction[i] - smoothing * image[i])


@kernel
def _split(
    moves: Moves, place: Indices, triangles: Triangles, diagonal_less_two: Floats, upper: Floats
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
        pivot = leaving - RELAXATION * fill
        triangles.first_upper[row], triangles.pivot[row], inverse = front, pivot, 1 / pivot
        diagonal_less_two[row], upper[row] = leaving * inverse - 2, rising * inverse
        for stored in range(np.uint64(first[row]), np.uint64(first[row + 1])):
            weight[stored] *= inverse
