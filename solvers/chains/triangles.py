"""Sparse triangular factors, whether complete or incomplete."""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import ONE, kernel

NEGLIGIBLE = 1e-150  # smaller results become 0: their squares are subnormal, which is very slow


def unit_of(size: float) -> float:
    """A power of two near `size`. Dividing by it is exact, and makes `NEGLIGIBLE` relative."""
    return math.ldexp(0.5, math.frexp(size)[1])


class Triangles(NamedTuple):
    """The matrix diag(pivot) (I - L) (I - U), with its states in the given order."""

    rows: Rows  # L + U; a row's entries in L come first, and neither part is sorted
    first_upper: Indices  # [row]: its first entry in U
    pivot: Floats  # [row]
    order: Indices  # [row]: its state

    @classmethod
    def allocate(cls, order: Indices, entries: int) -> "Triangles":
        states = len(order)
        rows = Rows.allocate(states, entries)
        return cls(rows, np.empty(states, np.int32), np.empty(states), order)

    def solve(self, right: Floats) -> Floats:
        unit = unit_of(float(np.abs(right).max()))
        return unit * self.backward(self.forward(right / unit))

    def forward(self, right: Floats) -> Floats:
        """From [state] to [row]: (I - L)⁻¹ (right / pivot)."""
        vector = right[self.order]
        vector /= self.pivot
        solve_lower(self, vector)
        return vector

    def backward(self, vector: Floats) -> Floats:
        """From [row] to [state]: (I - U)⁻¹ vector. Overwrites `vector`."""
        solve_upper(self, vector)
        result = np.empty(len(vector))
        result[self.order] = vector
        return result


@kernel(fused=True)
def solve_lower(triangles: Triangles, vector: Floats) -> None:
    """Multiply by (I - L)⁻¹ in place."""
    first, column, weight = triangles.rows
    for row in range(len(vector)):
        entry, stop = np.uint64(first[row]), np.uint64(triangles.first_upper[row])
        total = vector[row]
        while entry < stop:
            total += weight[entry] * vector[np.uint32(column[entry])]
            entry += ONE
        vector[row] = 0.0 if abs(total) < NEGLIGIBLE else total


@kernel(fused=True)
def solve_upper(triangles: Triangles, vector: Floats) -> None:
    """Multiply by (I - U)⁻¹ in place."""
    first, column, weight = triangles.rows
    for row in range(len(vector) - 1, -1, -1):
        entry, stop = np.uint64(triangles.first_upper[row]), np.uint64(first[row + 1])
        total = vector[row]
        while entry < stop:
            total += weight[entry] * vector[np.uint32(column[entry])]
            entry += ONE
        vector[row] = 0.0 if abs(total) < NEGLIGIBLE else total
