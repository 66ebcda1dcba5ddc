"""Sets of places that no belief ever straddles.

Part of the state is often known all along: the stage, or a robot's own position. Alpha vectors
and belief points then need only cover, and be compared within, one cell: a block of states at a
layer.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.dynamics import Dynamics, branches

FEWEST_STATES_TO_DIVIDE = 300
MOST_PASSES = 200
MOST_EDGES = 5_000_000


class Cells(NamedTuple):
    cell: Indices  # [place] -> cell, numbered by layer; -1 where the start cannot lead
    slot: Indices  # [place] -> position within its cell
    uniform: Rows  # [cell, place]: the uniform belief over each cell, in slot order
    width: int  # the size of the largest

    @property
    def size(self) -> int:
        return len(self.uniform.first) - 1


def whole_layers(dynamics: Dynamics) -> Cells:
    return _cells(np.zeros(dynamics.states, np.int32), len(dynamics.following))


def finest_cells(dynamics: Dynamics, start: Floats, clock: Clock) -> Cells:
    """Grow blocks from the start's support, merging any that one belief can meet."""
    from scipy.sparse.csgraph import connected_components

    states, actions = dynamics.states, dynamics.reward.shape[1]
    if states < FEWEST_STATES_TO_DIVIDE:
        return whole_layers(dynamics)
    layers = np.unique(dynamics.first_row, return_index=True)[1]  # one for each table
    block = np.where(start > 0, 0, -1).astype(np.int32)
    grown = np.zeros(1, np.int32)
    for _ in range(MOST_PASSES):
        cells = _cells(block, int(layers[-1]) + 1)
        count = int(block.max()) + 1
        edges = count * len(dynamics.following) * actions * dynamics.observations
        if clock.expired() or edges > MOST_EDGES or cells.width > states / 4:
            break
        if not len(grown):
            return _cells(block, len(dynamics.following))
        asked = np.add.outer(layers * count, grown).ravel().astype(np.int32)
        after = branches(dynamics, cells.uniform, *with_every_action(asked, actions)).beliefs
        tails, heads = np.hstack([_links(after), _links(cells.uniform)]) % states
        links = sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(states, states))
        component = connected_components(links, directed=False)[1]
        reached, before = np.unique(tails), np.bincount(block + 1)[block + 1] * (block >= 0)
        block[reached] = np.unique(component[reached], return_inverse=True)[1]
        larger = np.bincount(block + 1)[block + 1] > before
        grown = np.unique(block[larger & (block >= 0)])
    return whole_layers(dynamics)


def with_every_action(rows: Indices, actions: int) -> tuple[Indices, Indices]:
    return np.repeat(rows, actions), np.tile(np.arange(actions, dtype=np.int32), len(rows))


def cell_of(cells: Cells, beliefs: Rows) -> Indices:
    return cells.cell[beliefs.column[beliefs.first[:-1]]]


def _links(beliefs: Rows) -> Indices:
    """[2, entry]: each place that a belief holds, and the first that it holds."""
    leaders = np.repeat(beliefs.column[beliefs.first[:-1]], np.diff(beliefs.first))
    return np.array([beliefs.column, leaders])


def _cells(block: Indices, layers: int) -> Cells:
    offsets = np.arange(layers)[:, None] * (block.max() + 1)
    cell = np.where(block >= 0, block + offsets, -1).ravel().astype(np.int32)
    places = np.argsort(cell, kind="stable")[np.count_nonzero(cell < 0) :].astype(np.int32)
    sizes = np.bincount(cell[places])
    first = starts(sizes)
    slot = np.zeros(len(cell), np.int32)
    slot[places] = np.arange(len(places)) - np.repeat(first[:-1], sizes)
    return Cells(cell, slot, Rows(first, places, np.repeat(1 / sizes, sizes)), int(sizes.max()))
