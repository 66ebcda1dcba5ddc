"""The belief points of the upper bound, the branches between them, and how both grow."""

from collections.abc import Iterator

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, owners, starts
from beliefkit.framework.kernels import in_parallel, thread_count
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.cells import Cells
from beliefkit.solvers.pomdp.dynamics import (
    Dynamics,
    branches,
    every_row,
    foresight,
    room_for_outcomes,
)
from beliefkit.solvers.pomdp.point_based.backups import Shelf, best_nodes
from beliefkit.solvers.pomdp.point_based.interpolation import interpolate
from beliefkit.solvers.pomdp.point_based.packing import Catalogue, catalogue
from beliefkit.solvers.pomdp.point_based.piles import Pile, RowPile
from beliefkit.solvers.pomdp.point_based.relaxation import Relaxation, sweep

MOST_BYTES = 300_000_000
BATCH_ENTRIES = 4_000_000
BRANCHES_PER_THREAD = 200


class Points:
    """The growing arrays of a `Relaxation`. Its values are true upper bounds at all times."""

    def __init__(
        self, dynamics: Dynamics, cells: Cells, start: Rows, informed: Floats, clock: Clock
    ) -> None:
        self.dynamics, self.cells, self.clock = dynamics, cells, clock
        self.corners, self.actions = len(informed), len(informed[0])
        # A belief is the mixture of corners that it is, so one pile holds beliefs and mixtures.
        self.mixtures = RowPile(Rows.certain(np.arange(self.corners)))
        # [point]
        self.values = Pile(informed.copy())
        self.origin = Pile(np.full(self.corners, -1, np.int32))
        self.point_belief = Pile(np.arange(self.corners, dtype=np.int32))
        self.point_lower = Pile(informed.max(axis=1))  # a guess, like `lower`
        # [pair]
        self.reward = Pile(np.zeros(informed.size))
        self.span = Pile(np.full((informed.size, 2), -1, np.int32))
        # [branch]
        self.chance, self.lower = Pile(np.zeros(0)), Pile(np.zeros(0))
        self.belief, self.parent, self.choice = (Pile(np.zeros(0, np.int32)) for _ in range(3))
        self.using = Pile(np.zeros((0, self.actions), np.int32))
        self.root = int(self._add_points(self._add_branches(start, 1.0, -1, 0.0))[0])
        self._tidy_size = self.corners
        self._most_outcomes = len(room_for_outcomes(dynamics).joint.column)

    def __len__(self) -> int:
        return len(self.origin.items) - self.corners

    @property
    def bytes(self) -> int:
        """About how much memory has been added to that of the corners."""
        entries = 12 * (len(self.mixtures.rows.column) - self.corners)
        ends = (32 + 12 * self.actions) * len(self.chance.items)
        return int(entries + ends + (4 * self.cells.width + 48 * self.actions) * len(self))

    @property
    def can_grow(self) -> bool:
        return self.bytes <= MOST_BYTES and not self.clock.expired()

    def relaxation(self) -> Relaxation:
        piles = (self.values, self.origin, self.reward, self.span, self.chance, self.using)
        return Relaxation._make([*(p.items for p in piles), self.choice.items, self.mixtures.rows])

    def place(self, points: Indices) -> Indices:
        """One of the places that each point holds."""
        mixtures = self.mixtures.rows
        return mixtures.column[mixtures.first[self.point_belief.items[points]]]

    def beliefs(self, points: Indices) -> Rows:
        return self.mixtures.rows.take(self.point_belief.items[points])

    def catalogue(self) -> Catalogue:
        points = np.arange(self.corners, len(self.origin.items), dtype=np.int32)
        points = points[np.argsort(self.cells.cell[self.place(points)], kind="stable")]
        return catalogue(self.cells, self.beliefs(points), points, self._costs())

    def lower_at(self, shelf: Shelf, rows: Indices) -> Floats:
        return best_nodes(self.cells, shelf, self.mixtures.rows, rows, self.clock.alarm())[1]

    def interpolate(self, known: Catalogue, ends: Indices) -> None:
        """Look for better mixtures for these branches."""
        patience = 0.2 / max(foresight(self.dynamics), 10)  # every step of a run may lose this part
        costs = self._costs()

        def improve(part: Indices) -> tuple[Indices, Rows]:
            beliefs, using = self.belief.items[part], self.using.items[part]
            arrays = (costs, self.mixtures.rows, beliefs, using, self.lower.items[part])
            return using, interpolate(self.cells, known, *arrays, patience, self.clock.alarm())

        for batch in self._batches(ends, self.cells.width * self.actions, 1.5 * MOST_BYTES):
            count = min(len(batch) // BRANCHES_PER_THREAD + 1, thread_count())
            parts = [batch[i::count] for i in range(count)]
            for part, (using, found) in zip(parts, in_parallel(improve, parts), strict=True):
                using[using < 0] = self.mixtures.add(found)[~using[using < 0]]
                self.using.items[part] = using

    def expand(self, known: Catalogue, shelf: Shelf, pairs: Indices) -> Indices:
        """Give these pairs their branches, as far as time and memory allow, and return those."""
        begin = len(self.chance.items)
        for batch in self._batches(pairs, self._most_outcomes, MOST_BYTES):
            points, actions = np.divmod(batch, self.actions)
            rows = self.point_belief.items[points]
            reward, first, chance, beliefs = branches(
                self.dynamics, self.mixtures.rows, rows, actions
            )
            parent, first = batch[owners(first)], first + len(self.chance.items)
            ends = self._add_branches(beliefs, self.dynamics.discount * chance, parent, 0.0)
            self.lower.items[ends] = self.lower_at(shelf, self.belief.items[ends])
            self.reward.items[batch] = reward
            self.span.items[batch, 0], self.span.items[batch, 1] = first[:-1], first[1:]
            self.interpolate(known, ends)
            values = self.values.items.reshape(-1)
            before = values[batch]
            self._update(batch)
            values[batch] = np.minimum(before, values[batch])
        return np.arange(begin, len(self.chance.items), dtype=np.int32)

    def sprout(self, known: Catalogue, ends: Indices, negligible: float) -> Indices:
        """Make points of these branches' beliefs, and return those.

        A point serves only beliefs that hold every place that it holds, so entries that are
        `negligible` beside the largest are left to the corners.
        """
        beliefs = self.mixtures.rows.take(self.belief.items[ends])
        row, largest = beliefs.owners(), np.maximum.reduceat(beliefs.weight, beliefs.first[:-1])
        kept = beliefs.weight >= negligible * largest[row]
        mass, counts = np.bincount(row, beliefs.weight * kept), np.bincount(row[kept])
        heads = Rows(starts(counts), beliefs.column[kept], (beliefs.weight / mass[row])[kept])
        origins = self._add_branches(heads, 1.0, -1, self.lower.items[ends])
        dropped = np.diff(beliefs.first) - counts
        self.using.items[origins[dropped == 0]] = self.using.items[ends[dropped == 0]]
        self.interpolate(known, origins[dropped > 0])
        points = self._add_points(origins)
        spots = starts(dropped)[:-1]
        column = np.insert(beliefs.column[~kept], spots, points)
        links = Rows(starts(dropped + 1), column, np.insert(beliefs.weight[~kept], spots, mass))
        self.using.items[ends] = self.mixtures.add(links)[:, None]
        return points

    def tidy(self) -> None:
        """Let go of mixtures that have been bettered, once there are many."""
        rows = self.mixtures.rows
        if len(rows.column) < 1.3 * self._tidy_size + 1e6:
            return
        holders, needed = (self.point_belief, self.belief, self.using), every_row(rows) < 0
        for pile in holders:
            needed[pile.items] = True
        renamed = np.cumsum(needed, dtype=np.int32) - 1
        for pile in holders:
            pile.items[:] = renamed[pile.items]
        entries = np.repeat(needed, np.diff(rows.first))
        first = starts(np.diff(rows.first)[needed])
        self.mixtures = RowPile(Rows(first, rows.column[entries], rows.weight[entries]))
        self._tidy_size = int(first[-1])

    def _costs(self) -> Floats:
        """What mixtures minimise. With neither discount nor horizon, waiting to be told the state
        costs nothing, so a point looks no better than its corners until a cycle has closed through
        it. A little of the lower bound breaks that tie."""
        if self.dynamics.discount < 1 or self.dynamics.following[-1] < 0:
            return self.values.items
        return np.asarray(0.9 * self.values.items + 0.1 * self.point_lower.items[:, None])

    def _batches(self, items: Indices, entries_each: int, most_bytes: float) -> Iterator[Indices]:
        size = 1 + BATCH_ENTRIES // entries_each
        for begin in range(0, len(items), size):
            if self.clock.expired() or self.bytes > most_bytes:
                return
            yield items[begin : begin + size]

    def _add_branches(
        self, beliefs: Rows, chance: Floats | float, parent: Indices | int, lower: Floats | float
    ) -> Indices:
        begin, rows = len(self.chance.items), self.mixtures.add(beliefs)
        self.chance.add(chance, len(rows))
        self.parent.add(parent, len(rows))
        self.lower.add(lower, len(rows))
        self.choice.add(0, len(rows))
        self.belief.add(rows)
        self.using.add(rows[:, None])
        return np.arange(begin, begin + len(rows), dtype=np.int32)

    def _add_points(self, origins: Indices) -> Indices:
        begin, count = len(self.origin.items), len(origins)
        self.origin.add(origins)
        self.point_belief.add(self.belief.items[origins])
        self.point_lower.add(self.lower.items[origins])
        self.values.add(0, count)
        self.reward.add(0, count * self.actions)
        self.span.add(-1, count * self.actions)
        self._update(np.arange(begin * self.actions, len(self.reward.items), dtype=np.int32))
        return np.arange(begin, begin + count, dtype=np.int32)

    def _update(self, pairs: Indices) -> None:
        sweep(self.relaxation(), pairs, 0, Clock().alarm())
