"""BiCGSTAB (van der Vorst 1992), preconditioned by a relaxed incomplete factorisation.

Scaled by the pivots, the matrix is D - L - U. The iteration runs on
(I - L)⁻¹ (D - L - U) (I - U)⁻¹, which costs one pass over the entries (Eisenstat 1981).
"""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.products import prefetch_rows
from beliefkit.solvers.chains.timing import OutOfTime
from beliefkit.solvers.clock import Clock

RELAXATION = 0.9  # the share of the fill that goes to the pivots (Axelsson and Lindskog 1986)


class Splitting(NamedTuple):
    rows: Rows  # L + U
    first_above: Indices  # [row]: its first entry in U
    order: Indices  # [row]: its state
    pivot: Floats  # [row]: what it was divided by
    diagonal: Floats  # [row]: D


def bicgstab(splitting: Splitting, right: Floats, reduction: float, clock: Clock) -> Floats | None:
    """A solution with the residual multiplied by `reduction`, or None if the method stalls."""
    residual = right[splitting.order] / splitting.pivot
    _solve_lower(splitting, residual)
    scale = float(np.abs(residual).max())
    result = np.zeros(len(right))
    if scale == 0:
        return result
    residual /= scale
    # A state that hardly ever moves is magnified by its pivot, and would hide all the others.
    reduction = max(reduction * min(1.0, 100 * float(np.abs(right).max()) / scale), 1e-12)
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
            residual[splitting.order] = np.multiply(result, scale, out=result)
            return residual
        mark, patience = (size / 10, allowance) if size < mark else (mark, patience - 1)
    return None


@kernel
def split(moves: Rows, leak: Floats, order: Indices) -> Splitting:
    count, entries = len(leak), len(moves.column)
    first, first_above = np.zeros(count + 1, np.int32), np.empty(count, np.int32)
    column, weight = np.empty(entries, np.int32), np.empty(entries)
    pivot, diagonal, rising = np.empty(count), np.empty(count), np.zeros(count)
    row_of = np.empty(count, np.int32)
    for row in range(count):
        row_of[order[row]] = row
    for row in range(count):
        prefetch_rows(moves, order, row)
        state = order[row]
        first[row + 1] = first[row] + moves.first[state + 1] - moves.first[state]
        front, back = first[row], first[row + 1]
        total, above, fill = leak[state], 0.0, 0.0
        for entry in range(np.uint64(moves.first[state]), np.uint64(moves.first[state + 1])):
            other, chance = row_of[np.uint32(moves.column[entry])], moves.weight[entry]
            is_below = other < row
            front, back = front + is_below, back - (not is_below)
            slot = np.uint32(front - 1 if is_below else back)
            column[slot], weight[slot] = other, chance
            total += chance
            above += 0.0 if is_below else chance
            fill += chance * rising[np.uint32(other)]
        first_above[row], pivot[row] = front, total - RELAXATION * fill
        inverse = 1 / pivot[row]
        diagonal[row], rising[row] = total * inverse, above * inverse
        for entry in range(np.uint64(first[row]), np.uint64(first[row + 1])):
            weight[entry] *= inverse
    return Splitting(Rows(first, column, weight), first_above, order, pivot, diagonal)


@kernel(fastmath={"contract"})
def _solve_lower(splitting: Splitting, vector: Floats) -> None:
    (first, column, weight), first_above = splitting.rows, splitting.first_above
    for row in range(len(vector)):
        total = vector[row]
        for entry in range(np.uint64(first[row]), np.uint64(first_above[row])):
            total += weight[entry] * vector[np.uint32(column[entry])]
        vector[row] = total if abs(total) > 1e-150 else 0.0  # subnormal numbers are slow


@kernel(fastmath={"contract"})
def _solve_upper(splitting: Splitting, vector: Floats) -> None:
    (first, column, weight), first_above = splitting.rows, splitting.first_above
    for row in range(len(vector) - 1, -1, -1):
        total = vector[row]
        for entry in range(np.uint64(first_above[row]), np.uint64(first[row + 1])):
            total += weight[entry] * vector[np.uint32(column[entry])]
        vector[row] = total if abs(total) > 1e-150 else 0.0


@kernel
def _apply(splitting: Splitting, vector: Floats, out: Floats, work: Floats) -> None:
    for i in range(len(vector)):
        work[i] = vector[i]
    _solve_upper(splitting, work)
    diagonal = splitting.diagonal
    for i in range(len(vector)):
        out[i] = vector[i] + (diagonal[i] - 2) * work[i]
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
