"""Eliminating states from a chain one by one (Grassmann, Taksar and Heyman 1985).

Each pivot is the sum of what leaves a state and never a difference, so a probability of 1e-15
is handled as exactly as one of 0.5. The work is confined to a band around the diagonal.
"""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Rows
from beliefkit.framework.kernels import kernel


class Factors(NamedTuple):
    band: Floats  # flat: the weight from i to j is at i * stride + below + j
    stride: int
    below: int
    above: int
    pivot: Floats  # [state]: zero at the last state of each class that nothing leaves


@kernel
def bandwidths(rows: Rows) -> tuple[int, int]:
    """How far the entries reach below and above the diagonal."""
    below = above = 0
    for row in range(len(rows.first) - 1):
        if rows.first[row] < rows.first[row + 1]:
            below = max(below, row - rows.column[rows.first[row]])
            above = max(above, rows.column[rows.first[row + 1] - 1] - row)
    return below, above


@kernel(fastmath={"contract"})
def eliminate(rows: Rows, leak: Floats, below: int, above: int) -> Factors:
    """Factor the equations leak[i] * x[i] + sum over j of rows[i, j] * (x[i] - x[j]) = b[i]."""
    count = len(leak)
    stride = min(below + above, count)
    band, pivot = np.zeros(count * (stride + 1) + below), leak.copy()
    for row in range(count):
        for entry in range(rows.first[row], rows.first[row + 1]):
            band[row * stride + below + rows.column[entry]] = rows.weight[entry]
    for state in range(count):
        reach = np.uint64(min(above, count - 1 - state))
        source = np.uint64(state * stride + below + state + 1)
        leaking = total = pivot[state]
        for offset in range(reach):
            total += band[source + offset]
        pivot[state] = total
        for row in range(state + 1, min(count, state + below + 1)):
            place = row * stride + below + state
            if total == 0:
                pivot[row] += band[place]
            elif band[place] != 0:
                share = band[place] = band[place] / total
                pivot[row] += share * leaking
                target = np.uint64(place + 1)
                for offset in range(reach):
                    band[target + offset] += share * band[source + offset]
    return Factors(band, stride, below, above, pivot)


@kernel(fastmath={"contract", "reassoc"})
def substitute(factors: Factors, right: Floats) -> Floats:
    """Solve the factored equations, with x = 0 at each zero pivot."""
    band, stride, below, above, pivot = factors
    count = len(right)
    result = np.empty(count)
    for row in range(count):
        total, base = right[row], np.uint64(row * stride + below)
        for column in range(np.uint64(max(0, row - below)), np.uint64(row)):
            total += band[base + column] * result[column]
        result[row] = total if pivot[row] != 0 else 0.0
    for row in range(count - 1, -1, -1):
        total, base = result[row], np.uint64(row * stride + below)
        for column in range(np.uint64(row + 1), np.uint64(min(count, row + above + 1))):
            total += band[base + column] * result[column]
        result[row] = total / pivot[row] if pivot[row] != 0 else 0.0
    return result
