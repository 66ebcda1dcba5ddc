"""Exact evaluation of a finite-state controller, as a Markov chain on node * states + state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Rows, SparseMatrix, owners
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import listing
from beliefkit.framework.policies.controller import Controller, no_action_error
from beliefkit.framework.tabular import Tabular
from beliefkit.solvers.mdp.chains import chain_values


def controller_value(model: Tabular, machine: Controller, criterion: Criterion) -> float:
    chain = _Chain(model, machine)
    if criterion.horizon is None:
        return chain.endless_value(criterion)
    return chain.finite_value(criterion.horizon, criterion.discount)


@dataclass(frozen=True)
class _Chain:
    model: Tabular
    machine: Controller

    def finite_value(self, horizon: int, discount: float) -> float:
        places, mass = self._start()
        total = 0.0
        for stage in range(horizon):
            reward, moves = self._step(places, stage)
            self._require_actions(places, reward)
            total += discount**stage * float(mass @ reward)
            lowest = moves.indices.min()
            flow: Any = np.bincount(moves.indices - lowest, moves.data * mass[owners(moves.indptr)])
            held = np.flatnonzero(flow)
            places, mass = held + lowest, flow[held]
        final = mass @ self.model.final_reward[places % len(self.model.states)]
        return float(total + discount**horizon * final)

    def endless_value(self, criterion: Criterion) -> float:
        start, mass = self._start()
        places, reward, moves = self._reachable(start)
        self._require_actions(places, reward)
        values = chain_values(Rows.of(moves), reward, criterion)[places.searchsorted(start)]
        if not np.isfinite(values).all():
            states = start[~np.isfinite(values)] % len(self.model.states)
            raise ModelError(
                f"the policy's total reward is unbounded from "
                f"{listing(self.model.states[state] for state in states)}: "
                "give a horizon or a discount"
            )
        return float(mass @ values)

    def _start(self) -> tuple[Any, Floats]:
        held = np.flatnonzero(self.model.start)
        return self.machine.start * len(self.model.states) + held, self.model.start[held]

    def _reachable(self, start: Any) -> tuple[Any, Floats, SparseMatrix]:
        """The sorted places that `start` leads to, with their rewards and the moves among them."""
        from scipy.sparse.csgraph import dijkstra

        seen = np.zeros(len(self.machine.successor) * len(self.model.states), bool)
        # An MDP's chain can be very deep, but it is small enough to build whole.
        frontier: Any = np.arange(len(seen)) if self.machine.stride else start
        parts: list[Any] = []
        while len(frontier):
            seen[frontier] = True
            reward, moves = self._step(frontier, 0)
            parts.append((frontier, reward, moves))
            frontier = np.unique(moves.indices[~seen[moves.indices]])
        places, reward = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
        order = places.argsort()
        places, reward = places[order], reward[order]
        moves = sparse.vstack([part[2] for part in parts], "csr")[order][:, places]
        links = Rows.of(moves).matrix(len(places))
        reached = dijkstra(links, indices=places.searchsorted(start), min_only=True) < np.inf
        if reached.all():
            return places, reward, links
        return places[reached], reward[reached], links[reached][:, reached]

    def _step(self, places: Any, stage: int) -> tuple[Floats, SparseMatrix]:
        """From each place, the reward (NaN if there is no allowed action) and the next place."""
        model, machine, table = self.model, self.machine, self.model.table(stage)
        states = len(model.states)
        node, state = np.divmod(places, states)
        chosen = machine.choices.matrix(len(model.actions) + 1)[places if machine.stride else node]
        owner = owners(chosen.indptr)
        pair = table.pairs(state[owner], chosen.indices)
        reward = np.bincount(owner, chosen.data * table.reward[pair], len(places)).astype(float)
        reward[owner[pair < 0]] = reward[np.diff(chosen.indptr) == 0] = np.nan
        reward[model.terminal[state]] = 0

        moves = table.transition.matrix(states)[pair]
        moves.data[np.repeat((pair < 0) | model.terminal[state[owner]], np.diff(moves.indptr))] = 0
        option = owners(moves.indptr)
        first, column = moves.indptr[chosen.indptr], moves.indices
        chance, source, signal = moves.data * chosen.data[option], node[owner][option], 0
        if table.emission is not None:
            rows = table.action[pair][option] * states + column
            signals = table.emission.matrix(len(model.observations))[rows]
            move = owners(signals.indptr)
            first, column, source = signals.indptr[first], column[move], source[move]
            chance, signal = chance[move] * signals.data, signals.indices
        target = machine.successor[source, signal].astype(np.int64) * states + column
        shape = (len(places), len(machine.successor) * states)
        onward = sparse.csr_array((chance, target, first), shape=shape)
        if (stays := model.terminal[state] | np.isnan(reward)).any():
            onward += sparse.csr_array((stays * 1.0, places, np.arange(len(places) + 1)), shape)
        return reward, onward

    def _require_actions(self, places: Any, reward: Floats) -> None:
        if (stuck := np.isnan(reward)).any():
            raise no_action_error(self.model, int(places[stuck.argmax()]) % len(self.model.states))
