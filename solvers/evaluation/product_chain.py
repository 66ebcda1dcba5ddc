"""Exact evaluation of a finite-state controller, from the Markov chain that it makes with a model.

Here a state of that chain is called a place: `node * states + state`.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import inner_kernel, kernel
from beliefkit.framework.labels import listing
from beliefkit.framework.policies.controller import Controller, no_action_error
from beliefkit.framework.simulation.world import find_pair
from beliefkit.framework.tabular.model import Tabular
from beliefkit.solvers.chains.chain import chain_values

Wide: TypeAlias = NDArray[np.int64]

_NO_EMISSION = Rows.certain([])


class _Product(NamedTuple):
    """A controller and one stage of a model, with room for the moves from one place."""

    machine: Controller
    first_pair: Indices
    action: Indices
    reward: Floats
    transition: Rows
    emission: Rows  # empty for an MDP
    terminal: Flags
    targets: Wide  # [move] -> place
    chances: Floats  # [move]


def controller_value(model: Tabular, machine: Controller, criterion: Criterion) -> float:
    held, nodes = np.flatnonzero(model.start), machine.start
    start = (nodes.column[:, None].astype(np.int64) * len(model.states) + held).ravel()
    mass = np.outer(nodes.weight, model.start[held]).ravel()
    if criterion.horizon is None:
        return float(mass @ _stationary_values(model, machine, criterion, start))
    return _finite_value(model, machine, criterion.horizon, criterion.discount, start, mass)


def _finite_value(
    model: Tabular, machine: Controller, horizon: int, discount: float, places: Wide, mass: Floats
) -> float:
    """Push the distribution over places forward, stage by stage."""
    size = len(machine.successor) * len(model.states)
    inflow, reached, rewards = np.zeros(size), np.empty(size, np.int64), np.empty(size)
    product, total = _product(model, machine, 0), 0.0
    for stage in range(horizon):
        if model.staged:
            product = _product(model, machine, stage)
        count = _push_forward(product, places, mass, rewards, inflow, reached)
        if np.isnan(expected := mass @ rewards[: len(places)]):
            _require_actions(model, places, rewards[: len(places)])
        total += discount**stage * float(expected)
        places = reached[:count].copy()
        mass, inflow[places] = inflow[places], 0.0
    return float(
        total + discount**horizon * (mass @ model.final_reward[places % len(model.states)])
    )


def _stationary_values(
    model: Tabular, machine: Controller, criterion: Criterion, start: Wide
) -> Floats:
    """The values of the `start` places, from the linear equations of all that they lead to."""
    product, size = _product(model, machine, 0), len(machine.successor) * len(model.states)
    reached, queue = np.zeros(size, bool), np.empty(size, np.int64)
    reached[start], queue[: len(start)] = True, start
    moves = _mark_reachable(product, reached, queue, len(start))

    places = np.flatnonzero(reached)
    rewards, first = np.empty(len(places)), np.zeros(len(places) + 1, np.int64)
    targets, chances = np.empty(moves, np.int64), np.empty(moves)
    _list_moves(product, places, rewards, first, targets, chances)
    _require_actions(model, places, rewards)

    position = np.empty(size, np.int32)
    position[places] = np.arange(len(places))
    matrix = sparse.csr_array((chances, position[targets], first), shape=(len(places), len(places)))
    values = chain_values(Rows.of(matrix), rewards, criterion)[position[start]]
    if not np.isfinite(values).all():
        states = np.unique(start[~np.isfinite(values)] % len(model.states))
        raise ModelError(
            f"the policy's total reward is unbounded from "
            f"{listing(model.states[state] for state in states)}: give a horizon or a discount"
        )
    return values


def _product(model: Tabular, machine: Controller, stage: int) -> _Product:
    table = model.table(stage)
    # The moves from a place use each transition (MDP) or emission (POMDP) at most once.
    most_moves = len((table.emission or table.transition).weight)
    return _Product(
        machine=machine,
        first_pair=table.first_pair,
        action=table.action,
        reward=table.reward,
        transition=table.transition,
        emission=table.emission or _NO_EMISSION,
        terminal=model.terminal,
        targets=np.empty(most_moves, np.int64),
        chances=np.empty(most_moves),
    )


def _require_actions(model: Tabular, places: Wide, rewards: Floats) -> None:
    if (stuck := np.isnan(rewards)).any():
        raise no_action_error(model, int(places[stuck.argmax()]) % len(model.states))


@kernel
def _push_forward(
    product: _Product, places: Wide, mass: Floats, rewards: Floats, inflow: Floats, reached: Wide
) -> int:
    """Fill in the places' rewards, add their mass to `inflow` [place], and list where it went."""
    targets, chances, count = product.targets, product.chances, 0
    for i in range(len(places)):
        moves, rewards[i] = _moves_from(product, places[i])
        for move in range(moves):
            target, flow = targets[move], mass[i] * chances[move]
            if inflow[target] == 0 and flow > 0:
                reached[count] = target
                count += 1
            inflow[target] += flow
    return count


@kernel
def _mark_reachable(product: _Product, reached: Flags, queue: Wide, count: int) -> int:
    """Search breadth first from `queue[:count]`. Gives the number of moves among those reached."""
    targets, done, total = product.targets, 0, 0
    while done < count:
        moves, _ = _moves_from(product, queue[done])
        for target in targets[:moves]:
            if not reached[target]:
                reached[target], queue[count] = True, target
                count += 1
        done, total = done + 1, total + moves
    return total


@kernel
def _list_moves(
    product: _Product, places: Wide, rewards: Floats, first: Wide, targets: Wide, chances: Floats
) -> None:
    """Fill in each place's reward, and its moves as a compressed sparse row."""
    for i in range(len(places)):
        moves, rewards[i] = _moves_from(product, places[i])
        begin = first[i]
        for move in range(moves):
            targets[begin + move] = product.targets[move]
            chances[begin + move] = product.chances[move]
        first[i + 1] = begin + moves


@inner_kernel
def _moves_from(product: _Product, place: int) -> tuple[int, float]:
    """Fill `product.targets` and `product.chances`. Gives the number of moves, and the reward.

    Where the controller has no allowed action, the reward is NaN.
    """
    machine, first_pair, actions, rewards, transition, emission, terminal, targets, chances = (
        product
    )
    choices, states = machine.choices, len(terminal)
    node, state = place // states, place % states
    if terminal[state]:
        targets[0], chances[0] = place, 1.0
        return 1, 0.0
    row, count, reward = place if machine.stride else node, 0, 0.0
    for choice in range(choices.first[row], choices.first[row + 1]):
        action, share = choices.column[choice], choices.weight[choice]
        pair = find_pair(first_pair, actions, state, action)
        if pair < 0:
            return 0, np.nan
        reward += share * rewards[pair]
        for move in range(transition.first[pair], transition.first[pair + 1]):
            following, chance = transition.column[move], share * transition.weight[move]
            if machine.stride:
                targets[count] = machine.successor[node, 0] * states + following
                chances[count] = chance
                count += 1
                continue
            emitter = action * states + following
            for signal in range(emission.first[emitter], emission.first[emitter + 1]):
                targets[count] = (
                    machine.successor[node, emission.column[signal]] * states + following
                )
                chances[count] = chance * emission.weight[signal]
                count += 1
    return count, reward if count else np.nan
