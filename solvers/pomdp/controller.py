"""Policy graphs, and what they are sure to earn: the source of every lower bound here."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Flags, Floats, Indices
from beliefkit.framework.kernels import Alarm, has_rung, inner_kernel, kernel, wide
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.cells import Cells, whole_layers
from beliefkit.solvers.pomdp.dynamics import Dynamics, value_range
from beliefkit.solvers.pomdp.fixed_point import ROUNDING, repeated, settle
from beliefkit.solvers.pomdp.informed import fine_accuracy
from beliefkit.solvers.problem import Problem

MOST_STEPS = 1000
LONGEST_RUN = 0.1 / ROUNDING  # in expected steps; beyond it, rounding hides whole steps


class Controller(NamedTuple):
    cell: Indices  # [node]
    action: Indices  # [node]
    successor: Indices  # [node, observation] -> node; -1 where nothing can follow
    vectors: Floats  # [node, slot]: following the edges from the node earns at least this


def blind_controller(problem: Problem, dynamics: Dynamics) -> Controller:
    """Node `layer * actions + action` takes that action from then on, whatever it sees."""
    layers, actions = len(dynamics.following), dynamics.reward.shape[1]
    layer, action = np.divmod(np.arange(layers * actions, dtype=np.int32), actions)
    after = dynamics.following[layer]
    successor = np.where(after < 0, -1, after * actions + action).astype(np.int32)
    edges = np.repeat(successor[:, None], dynamics.observations, axis=1)
    floor = np.repeat(value_range(dynamics)[0][layer, None], dynamics.states, axis=1)
    if problem.clock.expired():
        return Controller(layer, action, edges, floor)
    guess = floor if problem.criterion.kind == "finite" else np.zeros_like(floor)
    blind = Controller(layer, action, edges, guess)
    values = evaluated(
        dynamics, whole_layers(dynamics), blind, fine_accuracy(problem), problem.clock
    )
    return blind._replace(vectors=np.maximum(values, floor))


def evaluated(
    dynamics: Dynamics, cells: Cells, controller: Controller, accuracy: float, clock: Clock
) -> Floats:
    """[node, slot]: at most what the controller earns. Its own vectors are only a first guess.

    With a horizon, a node that the clock leaves no time for keeps its guess.
    """
    order = np.argsort(controller.cell, kind="stable")[::-1].astype(np.int32)
    if dynamics.following[-1] >= 0:
        order = repeated(order, controller.vectors.size)
    chain = _Chain(dynamics, cells, controller, order, clock)
    guess = controller.vectors.flatten()
    if dynamics.following[-1] < 0:
        chain.sweep(guess)
    elif dynamics.discount < 1:
        patience = 1 - dynamics.discount
        values, _, fall = settle(chain.sweep, guess, accuracy * patience, clock, MOST_STEPS)
        guess = values - fall / patience
    else:
        guess = _total_reward(chain, accuracy)
    return guess.reshape(controller.vectors.shape)


class _Chain(NamedTuple):
    """The Markov chain on pairs of a node and a state. Its values are flat [node * slot]."""

    dynamics: Dynamics
    cells: Cells
    controller: Controller
    order: Indices
    clock: Clock

    def sweep(self, values: Floats) -> Floats:
        nodes = self.controller._replace(vectors=values.reshape(self.controller.vectors.shape))
        return _sweep(self.dynamics, self.cells, nodes, self.order, self.clock.alarm()).ravel()

    def paying(self, reward: Floats) -> "_Chain":
        return self._replace(dynamics=self.dynamics._replace(reward=reward))

    def reaching(self, targets: Flags) -> Flags:
        """Where the chain can get to a target, or else collect a reward, all being positive."""
        while not self.clock.expired():
            values = targets.astype(np.float64)
            self.sweep(values)
            if not (more := (values > 0) & ~targets).any():
                break
            targets = targets | more
        return targets

    def total(self, among: Flags, accuracy: float) -> tuple[Floats, float]:
        """The sum of rewards from pairs that are sure to leave `among` for pairs worth nothing."""

        def sweep(values: Floats) -> Floats:
            change = self.sweep(values)
            values[~among] = change[~among] = 0
            return change

        values, _, fall = settle(sweep, np.zeros(len(among)), accuracy, self.clock, MOST_STEPS)
        return values, fall


def _total_reward(chain: _Chain, accuracy: float) -> Floats:
    """Minus infinity wherever the controller may go on paying or being paid for ever, or for
    longer than can be counted."""
    reward, size = chain.dynamics.reward, chain.controller.vectors.size
    live = chain.paying(np.abs(np.sign(reward))).reaching(np.zeros(size, bool))
    free = chain.paying(np.zeros_like(reward))
    endless = free.reaching(~free.reaching(~live))
    # Every step of a run can lose the residual, so the expected number of steps is needed too.
    # It is counted in single passes, between which the pairs that have ended go back to 0.
    once = chain._replace(order=chain.order[: len(chain.controller.cell)])
    countdown, doubt = once.paying(-np.ones_like(reward)).total(live & ~endless, 0.1)
    endless = endless | free.reaching(~(np.abs(countdown) < LONGEST_RUN))
    steps = np.where(endless, 0, np.abs(countdown))
    doubt += ROUNDING * steps.max()
    values, fall = chain.total(live & ~endless, accuracy / max(1.0, steps.max()))
    if not (doubt < 1 and fall < np.inf):
        return np.full(size, -np.inf)
    loss = (fall + ROUNDING * np.abs(values)) * steps / (1 - doubt)
    return np.where(endless, -np.inf, values - loss)


@kernel
def _sweep(
    dynamics: Dynamics, cells: Cells, controller: Controller, order: Indices, alarm: Alarm
) -> Floats:
    vectors, fresh = controller.vectors, np.empty(cells.width)
    change = np.zeros(vectors.shape)
    onward, stamp = np.empty(dynamics.states), np.zeros(dynamics.states, np.int64)
    for i in range(len(order)):
        if has_rung(alarm):
            break
        node = wide(order[i])
        for slot in range(node_values(dynamics, cells, controller, node, fresh, onward, stamp, i)):
            change[node, slot] = fresh[slot] - vectors[node, slot]
            vectors[node, slot] = fresh[slot]
    return change


@inner_kernel
def node_values(
    dynamics: Dynamics,
    cells: Cells,
    controller: Controller,
    node: int,
    values: Floats,
    onward: Floats,
    stamp: NDArray[np.int64],
    call: int,
) -> int:
    """Fill `values` [slot] with one step and then the successors' vectors; give the slot count.

    `onward` [next state] remembers sums within a call, and `stamp` which call they are from.
    """
    moves, sights, states = dynamics.transition, dynamics.emission, dynamics.states
    action, edges = controller.action[node], controller.successor[node]
    cell = controller.cell[node]
    begin, end = cells.uniform.first[cell], cells.uniform.first[cell + 1]
    layer = cells.uniform.column[begin] // states
    base, after = dynamics.first_row[layer], dynamics.following[layer]
    for slot in range(end - begin):
        place, future = cells.uniform.column[begin + slot], 0.0
        pair = base + (place - layer * states) * dynamics.reward.shape[1] + action
        for move in range(moves.first[pair], moves.first[pair + (after >= 0)]):
            state = moves.column[move]
            if stamp[state] != call + 1:
                row, there = base + action * states + state, cells.slot[after * states + state]
                total = 0.0
                for sight in range(sights.first[row], sights.first[row + 1]):
                    following = edges[sights.column[sight]]
                    total += sights.weight[sight] * controller.vectors[following, there]
                onward[state], stamp[state] = total, call + 1
            future += moves.weight[move] * onward[state]
        values[slot] = dynamics.reward[place, action] + dynamics.discount * future
    return int(end - begin)


def reachable(controller: Controller, entries: Indices) -> Indices:
    """The nodes that edges lead to from `entries`, and those themselves, in order."""
    return np.flatnonzero(_reached(controller.successor, entries)).astype(np.int32)


def restricted(controller: Controller, nodes: Indices) -> tuple[Controller, Indices]:
    """Only these nodes, which no edge may leave; and each node's new number, with -1 last."""
    renamed = np.full(len(controller.cell) + 1, -1, np.int32)
    renamed[nodes] = np.arange(len(nodes))
    part = Controller._make(array[nodes] for array in controller)
    return part._replace(successor=renamed[part.successor]), renamed


@kernel
def _reached(successor: Indices, entries: Indices) -> Flags:
    reached, queue = np.zeros(len(successor), np.bool_), np.zeros(len(successor), np.int32)
    edges, done, count = entries, 0, 0
    while True:
        for node in edges:
            if node >= 0 and not reached[node]:
                reached[node], queue[count] = True, node
                count += 1
        if done == count:
            return reached
        edges = successor[queue[done]]
        done += 1
