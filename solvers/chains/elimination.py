"""Eliminating states from a chain one by one (Grassmann, Taksar and Heyman 1985).

Each pivot is the sum of what leaves a state and never a difference, so a probability of 1e-15
is handled as exactly as one of 0.5. Each row keeps only the stretch of columns that can fill in.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel


class Envelope(NamedTuple):
    begin: Indices  # [row]: its first column
    end: Indices  # [row]: one past its last
    cells: int
    work: float  # multiplications, roughly


class Factors(NamedTuple):
    envelope: Envelope
    origin: NDArray[np.int64]  # [row]: where its column 0 would be in `cells`
    cells: Floats
    pivot: Floats  # [row]: zero at the last state of each class that nothing leaves


@kernel
def envelope_of(rows: Rows) -> Envelope:
    count = len(rows.first) - 1
    begin, end = np.empty(count, np.int32), np.empty(count, np.int32)
    cells, work, reach = 0, 0.0, 0
    for row in range(count):
        lowest, reach = row, max(reach, row + 1)
        if rows.first[row] < rows.first[row + 1]:
            lowest = min(row, rows.column[rows.first[row]])
            reach = max(reach, rows.column[rows.first[row + 1] - 1] + 1)
        begin[row], end[row] = lowest, reach
        cells += reach - lowest
        work += (row - lowest) * (reach - row)
    return Envelope(begin, end, cells, work)


@kernel(fastmath={"contract"})
def eliminate(rows: Rows, leak: Floats, envelope: Envelope) -> Factors:
    """Factor the equations leak[i] * x[i] + sum over j of rows[i, j] * (x[i] - x[j]) = b[i]."""
    begin, end, size, _ = envelope
    cells, origin = np.zeros(size), np.empty(len(leak), np.int64)
    pivot, leaking = np.empty(len(leak)), np.empty(len(leak))
    filled = 0
    for row in range(len(leak)):
        own = origin[row] = filled - begin[row]
        filled += end[row] - begin[row]
        for entry in range(np.uint64(rows.first[row]), np.uint64(rows.first[row + 1])):
            cells[np.uint64(own + rows.column[entry])] = rows.weight[entry]
        total = leak[row]
        for state in range(begin[row], row):
            weight = cells[own + state]
            if pivot[state] == 0:
                total += weight
            elif weight != 0:
                share = cells[own + state] = weight / pivot[state]
                total += share * leaking[state]
                source, target = np.uint64(origin[state] + state + 1), np.uint64(own + state + 1)
                for offset in range(np.uint64(end[state] - state - 1)):
                    cells[target + offset] += share * cells[source + offset]
        leaking[row] = total
        for place in range(np.uint64(own + row + 1), np.uint64(filled)):
            total += cells[place]
        pivot[row] = total
    return Factors(envelope, origin, cells, pivot)


@kernel(fastmath={"contract"})
def substitute(factors: Factors, right: Floats) -> Floats:
    """Solve the factored equations, with x = 0 at each zero pivot."""
    (begin, end, _, _), origin, cells, pivot = factors
    result = np.empty(len(right))
    for row in range(len(right)):
        total = right[row]
        for column in range(begin[row], row):
            total += cells[np.uint64(origin[row] + column)] * result[np.uint64(column)]
        result[row] = total if pivot[row] != 0 else 0.0
    for row in range(len(right) - 1, -1, -1):
        total = result[row]
        for column in range(row + 1, end[row]):
            total += cells[np.uint64(origin[row] + column)] * result[np.uint64(column)]
        result[row] = total / pivot[row] if pivot[row] != 0 else 0.0
    return result
