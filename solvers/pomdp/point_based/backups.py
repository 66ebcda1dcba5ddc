"""Alpha vectors laid out for search, and the point-based backup."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.kernels import Alarm, has_rung, inner_kernel, kernel, wide
from beliefkit.solvers.pomdp.cells import Cells
from beliefkit.solvers.pomdp.controller import Controller, node_values
from beliefkit.solvers.pomdp.dynamics import Dynamics, Outcomes, split


class Shelf(NamedTuple):
    """Vectors as columns, grouped by cell, so that one sparse belief meets many at once."""

    first: Indices  # [cell + 1]
    filled: Indices  # [cell]: the columns in use, from the cell's first on
    node: Indices  # [column]
    entries: Floats  # [slot, column]


def shelved(
    cells: Cells, controller: Controller, nodes: Indices, spare: NDArray[np.intp] | int = 0
) -> Shelf:
    """`spare` [cell] leaves room for vectors to come."""
    count = np.bincount(controller.cell[nodes], minlength=cells.size).astype(np.int32)
    first = starts(count + spare)
    order = nodes[np.argsort(controller.cell[nodes], kind="stable")]
    node = np.zeros(first[-1], np.int32)
    node[np.arange(len(order)) + np.repeat(first[:-1] - starts(count)[:-1], count)] = order
    entries = np.empty((cells.width, len(node)))
    for begin in range(0, len(node), 256):  # in slices that fit the cache
        entries[:, begin : begin + 256] = controller.vectors[node[begin : begin + 256]].T
    return Shelf(first, count, node, entries)


@inner_kernel
def best_node(
    cells: Cells, shelf: Shelf, beliefs: Rows, row: int, sums: Floats
) -> tuple[int, float]:
    """The highest vector at one belief, and its value. `sums` is room for one value a column."""
    entry, end = beliefs.first[row], beliefs.first[row + 1]
    slot, place, weight = cells.slot, beliefs.column, beliefs.weight
    cell = cells.cell[place[entry]]
    low, count = shelf.first[cell], shelf.filled[cell]
    for i in range(count):
        sums[i] = 0.0
    while entry + 4 <= end:
        a, b = shelf.entries[slot[place[entry]], low:], shelf.entries[slot[place[entry + 1]], low:]
        c = shelf.entries[slot[place[entry + 2]], low:]
        d = shelf.entries[slot[place[entry + 3]], low:]
        p, q, r, s = weight[entry], weight[entry + 1], weight[entry + 2], weight[entry + 3]
        for i in range(count):
            sums[i] = sums[i] + p * a[i] + q * b[i] + r * c[i] + s * d[i]
        entry += 4
    while entry < end:
        a, p = shelf.entries[slot[place[entry]], low:], weight[entry]
        for i in range(count):
            sums[i] += p * a[i]
        entry += 1
    best, value = 0, sums[0]
    for i in range(1, count):
        if sums[i] > value:
            best, value = i, sums[i]
    return wide(shelf.node[low + best]), value


@kernel
def best_nodes(
    cells: Cells, shelf: Shelf, beliefs: Rows, rows: Indices, alarm: Alarm
) -> tuple[Indices, Floats]:
    nodes, values = np.zeros(len(rows), np.int32), np.zeros(len(rows))
    sums = np.empty(len(shelf.node))
    for i in range(len(rows)):
        if not has_rung(alarm):
            nodes[i], values[i] = best_node(cells, shelf, beliefs, wide(rows[i]), sums)
    return nodes, values


@inner_kernel
def _follow(cells: Cells, shelf: Shelf, joint: Rows, edges: Indices, sums: Floats) -> float:
    """Point each possible observation at its best node, and give the expected value."""
    future = 0.0
    for seen in range(len(edges)):
        edges[seen] = -1
        if joint.first[seen] < joint.first[seen + 1]:
            edges[seen], value = best_node(cells, shelf, joint, seen, sums)
            future += value
    return future


@kernel
def best_edges(
    dynamics: Dynamics,
    cells: Cells,
    shelf: Shelf,
    beliefs: Rows,
    rows: Indices,
    actions: Indices,
    outcomes: Outcomes,
    alarm: Alarm,
) -> Indices:
    """[choice, observation]: the best node to go on to, or -1 if that cannot be observed."""
    edges, sums = np.zeros((len(rows), dynamics.observations), np.int32), np.empty(len(shelf.node))
    for i in range(len(rows)):
        if not has_rung(alarm):
            split(dynamics, beliefs, wide(rows[i]), wide(actions[i]), outcomes)
            _follow(cells, shelf, outcomes.joint, edges[i], sums)
    return edges


@kernel
def back_up(
    dynamics: Dynamics,
    cells: Cells,
    shelf: Shelf,
    controller: Controller,
    used: int,
    fallback: Indices,
    beliefs: Rows,
    promise: Floats,
    margin: float,
    outcomes: Outcomes,
    alarm: Alarm,
) -> Indices:
    """Back up the beliefs in turn, and give the row of each that earned a new node.

    New nodes go on the shelf, and into `controller` from `used` on. `promise` [belief, action]
    bounds what each action can earn; `fallback` [cell, action, observation] has edges for what
    cannot be observed from the belief at hand.
    """
    witness, added = np.zeros(len(promise), np.int32), 0
    sums, edges = np.empty(len(shelf.node)), np.zeros(dynamics.observations, np.int32)
    onward, stamp = np.empty(dynamics.states), np.zeros(dynamics.states, np.int64)
    for row in range(len(promise)):
        if has_rung(alarm):
            break
        node, cell = used + added, cells.cell[beliefs.column[beliefs.first[row]]]
        known = best = best_node(cells, shelf, beliefs, row, sums)[1] + margin
        for action in range(promise.shape[1]):
            if promise[row, action] <= best:
                continue
            value = split(dynamics, beliefs, row, action, outcomes)
            value += dynamics.discount * _follow(cells, shelf, outcomes.joint, edges, sums)
            if value > best:
                best, controller.cell[node], controller.action[node] = value, cell, action
                for seen in range(len(edges)):
                    edge = edges[seen] if edges[seen] >= 0 else fallback[cell, action, seen]
                    controller.successor[node, seen] = edge
        if best > known:
            vector, column = controller.vectors[node], shelf.first[cell] + shelf.filled[cell]
            slots = node_values(dynamics, cells, controller, node, vector, onward, stamp, row)
            for slot in range(slots):
                shelf.entries[slot, column] = vector[slot]
            shelf.node[column], witness[added] = node, row
            shelf.filled[cell] += 1
            added += 1
    return witness[:added]
