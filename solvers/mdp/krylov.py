"""BiCGSTAB (van der Vorst 1992), preconditioned by symmetric Gauss-Seidel.

Scaled to a unit diagonal, the matrix is I - L - U. The iteration runs on
(I - L)⁻¹ (I - L - U) (I - U)⁻¹, which costs one pass over the entries (Eisenstat 1981).
"""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.mdp.timing import OutOfTime
from beliefkit.solvers.problem import Clock


class Splitting(NamedTuple):
    rows: Rows  # L + U
    first_above: Indices  # [row]: its first entry in U
    diagonal: Floats  # [row]: what it was divided by


def bicgstab(splitting: Splitting, right: Floats, reduction: float, clock: Clock) -> Floats | None:
    """A solution with the residual multiplied by `reduction`, or None if the method stalls."""
    residual = right / splitting.diagonal
    _solve_lower(splitting, residual)
    scale = float(np.abs(residual).max())
    result = np.zeros(len(right))
    if scale == 0:
        return result
    residual /= scale
    direction, work = residual.copy(), np.empty((3, len(right)))
    # A random shadow keeps a sparse right side from breaking the recurrence down.
    shadow = np.random.default_rng(0).random(len(right))
    # The residual must fall tenfold in about the time that it takes to factorise a grid.
    allowance = 40 + math.isqrt(len(right)) // 2
    mark, patience = np.inf, allowance
    while patience:
        if clock.expired():
            raise OutOfTime
        size = _step(splitting, shadow, result, residual, direction, work, reduction)
        if size <= reduction:
            _solve_upper(splitting, result)
            return result * scale
        mark, patience = (size / 10, allowance) if size < mark else (mark, patience - 1)
    return None


@kernel
def split(moves: Rows, leak: Floats) -> Splitting:
    first, column, weight = moves
    scaled, first_above, diagonal = np.empty(len(weight)), first[:-1].copy(), leak.copy()
    for row in range(len(leak)):
        for entry in range(np.uint64(first[row]), np.uint64(first[row + 1])):
            diagonal[row] += weight[entry]
            first_above[row] += column[entry] < row
        inverse = 1 / diagonal[row]
        for entry in range(np.uint64(first[row]), np.uint64(first[row + 1])):
            scaled[entry] = weight[entry] * inverse
    return Splitting(Rows(first, column, scaled), first_above, diagonal)


@kernel(fastmath={"contract"})
def _solve_lower(splitting: Splitting, vector: Floats) -> None:
    (first, column, weight), first_above, _ = splitting
    for row in range(len(vector)):
        total = vector[row]
        for entry in range(np.uint64(first[row]), np.uint64(first_above[row])):
            total += weight[entry] * vector[np.uint32(column[entry])]
        vector[row] = total if abs(total) > 1e-150 else 0.0  # subnormal numbers are slow


@kernel(fastmath={"contract"})
def _solve_upper(splitting: Splitting, vector: Floats) -> None:
    (first, column, weight), first_above, _ = splitting
    for row in range(len(vector) - 1, -1, -1):
        total = vector[row]
        # The nearest column comes last, since its value is the one still being computed.
        for entry in range(first[row + 1] - 1, first_above[row] - 1, -1):
            total += weight[np.uint64(entry)] * vector[np.uint32(column[np.uint64(entry)])]
        vector[row] = total if abs(total) > 1e-150 else 0.0


@kernel
def _apply(splitting: Splitting, vector: Floats, out: Floats, work: Floats) -> None:
    for i in range(len(vector)):
        work[i] = vector[i]
    _solve_upper(splitting, work)
    for i in range(len(vector)):
        out[i] = vector[i] - work[i]
    _solve_lower(splitting, out)
    for i in range(len(vector)):
        out[i] += work[i]


@kernel(fastmath={"contract", "reassoc"})
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def _advance(result: Floats, residual: Floats, along: Floats, image: Floats, step: float) -> float:
    size = 0.0
    for i in range(len(result)):
        result[i] += step * along[i]
        residual[i] -= step * image[i]
        size = max(size, abs(residual[i]))
    return size if np.isfinite(step) else np.inf


@kernel
def _step(
    splitting: Splitting,
    shadow: Floats,
    result: Floats,
    residual: Floats,
    direction: Floats,
    work: Floats,
    target: float,
) -> float:
    """One iteration, in place. Gives the size of the residual."""
    image, second_image, spare = work[0], work[1], work[2]
    _apply(splitting, direction, image, spare)
    slope = _dot(shadow, image)
    size = _advance(result, residual, direction, image, _dot(shadow, residual) / slope)
    if size <= target or size == np.inf:
        return size
    _apply(splitting, residual, second_image, spare)
    smoothing = _dot(second_image, residual) / _dot(second_image, second_image)
    size = _advance(result, residual, residual, second_image, smoothing)
    momentum = _dot(shadow, residual) / (slope * smoothing)
    for i in range(len(result)):
        direction[i] = residual[i] + momentum * (direction[i] - smoothing * image[i])
    return size
