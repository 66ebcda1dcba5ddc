"""Exact evaluation of a finite-state controller, as a Markov chain on node * states + state."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows, SparseMatrix
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import kernel
from beliefkit.framework.labels import listing
from beliefkit.framework.policies.controller import Controller, no_action_error
from beliefkit.framework.tabular import Tabular
from beliefkit.framework.world import find_pair
from beliefkit.solvers.chains.chain import chain_values
from beliefkit.solvers.chains.graphs import reached_from

_NO_EMISSION = Rows.certain([])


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
            reward, counts, target, chance = _moves(self._dynamics(stage), self.machine, places)
            self._require_actions(places, reward)
            total += discount**stage * float(mass @ reward)
            lowest = target.min()
            flow: Any = np.bincount(target - lowest, chance * mass.repeat(counts))
            (held,) = flow.nonzero()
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
        nodes = self.machine.start
        places = nodes.column[:, None].astype(np.int64) * len(self.model.states) + held
        return places.ravel(), np.outer(nodes.weight, self.model.start[held]).ravel()

    def _reachable(self, start: Any) -> tuple[Any, Floats, SparseMatrix]:
        """The sorted places that `start` leads to, with their rewards and the moves among them."""
        seen = np.zeros(len(self.machine.successor) * len(self.model.states), bool)
        # An MDP's chain can be very deep, but it is small enough to build whole.
        frontier: Any = np.arange(len(seen)) if self.machine.stride else start
        frontiers, rewards, blocks = [], [], []
        while len(frontier):
            seen[frontier] = True
            reward, counts, target, chance = _moves(self._dynamics(0), self.machine, frontier)
            first = np.append(0, counts.cumsum())
            blocks.append(sparse.csr_array((chance, target, first), (len(frontier), len(seen))))
            frontiers.append(frontier)
            rewards.append(reward)
            frontier = np.unique(target[~seen[target]])
        places, order = np.unique(np.concatenate(frontiers), return_index=True)
        reward = np.concatenate(rewards)[order]
        moves = sparse.vstack(blocks, "csr")[order][:, places]
        links = Rows.of(moves).matrix(len(places))
        reached = reached_from(links, np.isin(places, start))
        if reached.all():
            return places, reward, links
        return places[reached], reward[reached], links[reached][:, reached]

    def _dynamics(self, stage: int) -> "_Dynamics":
        table = self.model.table(stage)
        return _Dynamics(
            table.first_pair,
            table.action,
            table.reward,
            table.transition,
            table.emission or _NO_EMISSION,
            self.model.terminal,
        )

    def _require_actions(self, places: Any, reward: Floats) -> None:
        if (stuck := np.isnan(reward)).any():
            raise no_action_error(self.model, int(places[stuck.argmax()]) % len(self.model.states))


class _Dynamics(NamedTuple):
    """One stage's table, in a form that a kernel takes."""

    first_pair: Indices
    action: Indices
    reward: Floats
    transition: Rows
    emission: Rows  # empty for an MDP
    terminal: Flags


@kernel
def _moves(table: _Dynamics, machine: Controller, places: Any) -> tuple[Floats, Any, Any, Floats]:
    """For each place its reward and its number of moves; then each move's target and chance.

    Where the controller has no allowed action, the reward is NaN.
    """
    states, choices = len(table.terminal), machine.choices
    transition, emission = table.transition, table.emission
    reward, counts = np.zeros(len(places)), np.zeros(len(places), np.int64)
    target: list[int] = []
    chance: list[float] = []
    for i in range(len(places)):
        node, state = places[i] // states, places[i] % states
        row, before = places[i] if machine.stride else node, len(target)
        if table.terminal[state]:
            target.append(places[i])
            chance.append(1.0)
            counts[i] = 1
            continue
        if choices.first[row] == choices.first[row + 1]:
            reward[i] = np.nan
        for option in range(choices.first[row], choices.first[row + 1]):
            action = choices.column[option]
            pair = find_pair(table.first_pair, table.action, state, action)
            if pair < 0:
                reward[i] = np.nan
                break
            reward[i] += choices.weight[option] * table.reward[pair]
            for move in range(transition.first[pair], transition.first[pair + 1]):
                following = transition.column[move]
                weight = choices.weight[option] * transition.weight[move]
                if machine.stride:
                    target.append(machine.successor[node, 0] * states + following)
                    chance.append(weight)
                    continue
                arrival = action * states + following
                for signal in range(emission.first[arrival], emission.first[arrival + 1]):
                    onward = machine.successor[node, emission.column[signal]]
                    target.append(onward * states + following)
                    chance.append(weight * emission.weight[signal])
        counts[i] = len(target) - before
    return reward, counts, np.array(target), np.array(chance)
