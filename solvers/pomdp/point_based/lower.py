"""The lower bound: a policy graph, grown by backups and now and then closed on itself."""

from typing import Any, NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.solvers.pomdp.answers import over_whole_layers
from beliefkit.solvers.pomdp.cells import cell_of, finest_cells, with_every_action
from beliefkit.solvers.pomdp.controller import (
    Controller,
    evaluated,
    reachable,
    restricted,
)
from beliefkit.solvers.pomdp.dynamics import (
    Dynamics,
    belief_row,
    density,
    every_row,
    foresight,
    room_for_outcomes,
)
from beliefkit.solvers.pomdp.point_based.backups import back_up, best_edges, best_nodes, shelved
from beliefkit.solvers.pomdp.point_based.piles import Pile
from beliefkit.solvers.problem import Problem

MOST_BYTES = 200_000_000
MOST_POLICY_BYTES = 400_000_000


class Plan(NamedTuple):
    value: float  # from the start
    controller: Controller
    nodes: Indices  # those to keep; no edge leaves them


class _Closed(NamedTuple):
    controller: Controller  # not yet evaluated
    fallback: Indices
    witnesses: Rows


class LowerBound:
    """A backup adds a node whose edges lead to older ones, so its vector is earned at once.

    Only active nodes, which are best at some belief, are searched; the rest stay while edges lead
    to them. Each active node has a witness: the belief that it was made for. `plan` is the best
    that is certain so far, and has at most `most_nodes` nodes.
    """

    active: Indices
    witnesses: Rows  # [active node, place]
    fallback: Indices  # [cell * actions + action, observation]: for what a witness cannot observe

    def __init__(self, problem: Problem, dynamics: Dynamics, blind: Controller) -> None:
        self.dynamics, self.clock = dynamics, problem.clock
        self.actions, self.room = len(problem.model.actions), room_for_outcomes(dynamics)
        self.start, self.blind = belief_row(problem.model.start), blind
        self.cells = finest_cells(dynamics, problem.model.start, self.clock)
        # The policy spells out every state of every vector, which takes time as well as memory.
        policy_bytes = min(MOST_POLICY_BYTES, 5e7 * (1 + self.clock.remaining()))
        self.most_nodes = policy_bytes / (8 * dynamics.states + 12 * dynamics.observations)
        self.node_bytes = 8 * self.cells.width + 4 * dynamics.observations + 8
        self.most_beliefs = max(1, MOST_BYTES // 6 // self.node_bytes)
        # A run that never ends counts as a vast loss, so that backups can make it less likely.
        self.endless = -1e6 * np.abs(dynamics.reward).max()
        self.made, self._unreviewed, self._outgrown = 0, 0, False
        self._credit, self._wariness = 0.0, 1.0
        blindly = self.blind.vectors[: self.actions, self.start.column] @ self.start.weight
        self.plan = Plan(float(blindly.max()), self.blind, np.zeros(0, np.int32))
        self._begin_blindly()

    @property
    def controller(self) -> Controller:
        return Controller._make(pile.items for pile in self._nodes)

    @property
    def estimate(self) -> float:
        """The best vector at the start. It is for guidance only: what counts is `plan`."""
        return float(self._best(self.start)[1][0])

    def gap_to(self, upper: float) -> float:
        """A positive, finite scale for what is worth doing next."""
        return max(upper - self.estimate, 1e-12 * abs(upper), 1e-300)

    def policy_graph(self) -> Controller:
        return over_whole_layers(self.dynamics, self.cells, *self.plan[1:], self.blind)

    def improve(self, beliefs: Rows, promise: Floats, upper: float) -> None:
        """Back up the beliefs in turn. `promise` [belief, action] bounds what each action earns."""
        if self.clock.expired():
            return
        margin = 0.01 * self.gap_to(upper) / foresight(self.dynamics)
        if len(self.active) * self.node_bytes < MOST_BYTES // 2:
            self._back_up(beliefs, promise, margin)
        full = len(self.controller.cell) * self.node_bytes > MOST_BYTES
        if self._closing_is_due(beliefs) or full or self.guessing or self._outgrown:
            gap = self.gap_to(upper)
            adopted = self._adopt(self._closed(), 0.02 * gap, np.inf if full else 0.02 * gap)
            self._credit, self._wariness = 0.0, 1.0 if adopted else 2 * self._wariness

    def take_over(self, other: "LowerBound", upper: float) -> None:
        """Go on from a graph for the same model under another discount, if it is the better."""
        self._adopt(other._closed(), 0.02 * self.gap_to(upper), 0.0)

    def _closing_is_due(self, beliefs: Rows) -> bool:
        """Whether backups have cost about as much as closing would, or more if it keeps failing.

        The costs are rough nanoseconds, counted and not timed so that runs repeat.
        """
        dynamics, nodes = self.dynamics, len(self.active)
        sights, moves = density(dynamics.emission), density(dynamics.transition)
        vector = 2 * self.cells.width * (sights + moves + 2)
        entries = self.actions * sights * len(beliefs.column)
        searching = entries * (0.1 * nodes / self.cells.size + 10)
        self._credit += 3e5 + searching + vector * len(beliefs.first)
        sweeps = 1 if dynamics.following[-1] < 0 else 2 * min(foresight(dynamics), 100)
        return self._credit > self._wariness * nodes * vector * sweeps

    def _back_up(self, beliefs: Rows, promise: Floats, margin: float) -> None:
        used = len(self.controller.cell)
        spare = np.bincount(cell_of(self.cells, beliefs), minlength=self.cells.size)
        self.shelf = shelved(self.cells, self.controller, self.active, spare)
        for pile in self._nodes:
            pile.add(0, len(promise))
        fallback = self.fallback.reshape(self.cells.size, self.actions, -1)
        rows = back_up(
            self.dynamics, self.cells, self.shelf, self.controller, used, fallback,
            beliefs, promise, margin, self.room, self.clock.alarm(),
        )  # fmt: skip
        for pile in self._nodes:
            pile.cut(used + len(rows))
        self.active = np.append(self.active, np.arange(used, used + len(rows), dtype=np.int32))
        self.witnesses = Rows.stacked([self.witnesses, beliefs.take(rows)])
        self.made += len(rows)
        self._prune(beliefs)
        if not self.guessing:
            self._offer(self.controller, self.active)

    def _closed(self) -> _Closed:
        """The active nodes, with each edge led to the best of them for the witness's next belief.

        That looks all the way ahead at once and lets the inactive nodes go, but it can also make
        bad cycles.
        """
        old, nodes = self.controller, self.active
        edges = self._edges(self.witnesses, every_row(self.witnesses), old.action[nodes])
        usual = self.fallback[old.cell[nodes] * self.actions + old.action[nodes]]
        successor = old.successor.copy()
        successor[nodes] = np.where(edges < 0, usual, edges)
        closed, renamed = restricted(old._replace(successor=successor), nodes)
        return _Closed(closed, renamed[self.fallback], self.witnesses)

    def _adopt(self, closed: _Closed, accuracy: float, allowance: float) -> bool:
        """Evaluate a graph, and go on from it if it loses at most `allowance` at the start."""
        if self.clock.expired():
            return False
        vectors = evaluated(self.dynamics, self.cells, closed.controller, accuracy, self.clock)
        if self.clock.expired():
            return False
        graph = closed.controller._replace(vectors=vectors)
        if self._offer(graph, every_row(closed.witnesses)) < self.estimate - allowance:
            return False
        self.fallback, self.witnesses = closed.fallback, closed.witnesses
        self._begin_with(graph)
        return True

    def _begin_with(self, controller: Controller) -> None:
        finite = controller.vectors > -np.inf
        self.guessing = not finite.all()
        vectors = controller.vectors
        if self.guessing:
            vectors = np.where(finite, vectors, self.endless)
        self._store(controller._replace(vectors=vectors))
        self.active = np.arange(len(vectors), dtype=np.int32)
        self.shelf = shelved(self.cells, self.controller, self.active)

    def _store(self, controller: Controller) -> None:
        arrays: tuple[Any, ...] = controller
        self._nodes, self._tidy_size = [Pile(array) for array in arrays], len(controller.cell)

    def _prune(self, recent: Rows) -> None:
        fallback, self._unreviewed = self.fallback, self._unreviewed + len(recent.first)
        if self._unreviewed > 2 * self.cells.size:  # a review costs a backup for each cell
            fallback, self._unreviewed = self._edges(self.cells.uniform, *self._generic), 0
        beliefs = Rows.stacked([self.start, self.cells.uniform, self.witnesses, recent])
        wanted = self._best_among(beliefs, fallback)
        if self.clock.expired():
            return
        kept = np.flatnonzero(np.isin(self.active, wanted))
        self.active, self.witnesses = self.active[kept], self.witnesses.take(kept)
        self.fallback = fallback
        if len(self.controller.cell) > 2 * self._tidy_size:
            needed, renamed = restricted(self.controller, reachable(self.controller, self.active))
            self._store(needed)
            self.active, self.fallback = renamed[self.active], renamed[fallback]
        self.shelf = shelved(self.cells, self.controller, self.active)

    def _offer(self, controller: Controller, nodes: Indices) -> float:
        """Make the best of `nodes` at the start the plan, if it is better and fits. Its value."""
        here = nodes[controller.cell[nodes] == cell_of(self.cells, self.start)]
        held = controller.vectors[np.ix_(here, self.cells.slot[self.start.column])]
        values = held @ self.start.weight
        value = float(values.max())
        if value >= self.plan.value:
            kept = reachable(controller, nodes)
            if len(kept) > self.most_nodes / 8:  # then only what the start needs
                kept = reachable(controller, here[[values.argmax()]])
            if len(kept) <= self.most_nodes:
                self.plan = Plan(value, controller, kept)
        self._outgrown = value > self.plan.value
        return value

    def _edges(self, beliefs: Rows, rows: Indices, actions: Indices) -> Indices:
        choices, alarm = (beliefs, rows, actions), self.clock.alarm()
        return best_edges(self.dynamics, self.cells, self.shelf, *choices, self.room, alarm)

    def _begin_blindly(self) -> None:
        """With the blind nodes cut to size: node `cell * actions + action`."""
        cells, actions = self.cells, self.actions
        cell, action = self._generic = with_every_action(every_row(cells.uniform), actions)
        place = cells.uniform.column
        layer, state = np.divmod(place, self.dynamics.states)
        vectors = np.zeros((cells.size, actions, cells.width))
        whole = self.blind.vectors.reshape(-1, actions, self.dynamics.states)
        vectors[cells.cell[place], :, cells.slot[place]] = whole[layer, :, state]
        successor = np.zeros((len(cell), self.dynamics.observations), np.int32)
        self._begin_with(Controller(cell, action, successor, vectors.reshape(len(cell), -1)))
        self.fallback = edges = self._edges(cells.uniform, cell, action)
        successor[:] = np.where(edges < 0, -1, edges - edges % actions + action[:, None])
        self.active = self._best_among(Rows.stacked([self.start, cells.uniform]), edges)
        self.witnesses = cells.uniform.take(cell[self.active])
        self.shelf = shelved(cells, self.controller, self.active)

    def _best_among(self, beliefs: Rows, edges: Indices) -> Indices:
        """The nodes that are best at any of the beliefs, and those that the edges lead to."""
        return np.union1d(self._best(beliefs)[0], edges[edges >= 0])

    def _best(self, beliefs: Rows) -> tuple[Indices, Floats]:
        return best_nodes(self.cells, self.shelf, beliefs, every_row(beliefs), self.clock.alarm())
