"""What can reach what, whatever the probabilities and the rewards."""

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows, SparseMatrix
from beliefkit.framework.kernels import kernel
from beliefkit.framework.table import Table
from beliefkit.solvers.chains.graphs import components, distances


def by_state(table: Table, weight: Floats) -> SparseMatrix:
    """[state, pair]: each pair's weight, in the row of its own state."""
    pairs = np.arange(len(weight), dtype=np.int32)
    return Rows(table.first_pair, pairs, weight).matrix(len(weight))


def rule_transition(table: Table, rule: Floats) -> Rows:
    """[state, next state]: the pairs' rows, added up with the weights in `rule`."""
    taken = Rows.of(by_state(table, rule).copy()).matrix(len(rule))
    return Rows.of(taken @ table.transition.matrix(len(table.first_pair) - 1))


def state_graph(table: Table, usable: Flags) -> Rows:
    """[state, next state]: the moves of the usable pairs."""
    return rule_transition(table, usable.astype(np.float64))


def first_pairs(table: Table, score: Floats | Flags) -> Indices:
    """[state]: its first pair with the highest score."""
    best = np.maximum.reduceat(score, table.first_pair[:-1])
    pairs = np.where(score == best[table.state], np.arange(len(score)), len(score))
    return np.asarray(np.minimum.reduceat(pairs, table.first_pair[:-1]), np.int32)


def any_pair(table: Table, pairs: Flags) -> Flags:
    """[state]: whether it has one of these pairs."""
    return np.logical_or.reduceat(pairs, table.first_pair[:-1])


def end_components(table: Table, usable: Flags) -> tuple[Indices, Flags]:
    """Each state's component, and the usable pairs that some policy can take for ever."""
    rows = table.transition
    usable = lasting(table, usable)
    while True:
        component = components(state_graph(table, usable))
        reached, own = component[rows.column], component[table.state]
        lowest = np.minimum.reduceat(reached, rows.first[:-1])
        highest = np.maximum.reduceat(reached, rows.first[:-1])
        staying = usable & (lowest == own) & (highest == own)
        if np.array_equal(staying, usable):
            return component, usable
        usable = lasting(table, staying)


def surely_reaching(table: Table, targets: Flags) -> tuple[Indices, Flags]:
    """A policy that reaches a target with probability 1 from wherever that can be done,
    and the pairs that keep it possible."""
    rows, safe = table.transition, np.ones(len(table.reward), bool)
    while True:
        distance = distances(state_graph(table, safe), targets)
        if not (lost := safe & np.isinf(distance)[table.state]).any():
            break
        safe = lasting(table, safe & ~lost)
    onward = np.minimum(distance, len(distance))[rows.column]
    nearer = np.minimum.reduceat(onward, rows.first[:-1]) < distance[table.state]
    score = np.where(safe & nearer, -rows.sums(rows.weight * onward), -np.inf)
    return first_pairs(table, score), safe


def lasting(table: Table, usable: Flags) -> Flags:
    """The usable pairs after which, come what may, there is always another."""
    states, usable = len(table.first_pair) - 1, usable.copy()
    pairs = np.flatnonzero(usable).astype(np.int32)
    entering = Rows.of(table.transition.matrix(states)[pairs].T)
    left = np.bincount(table.state[pairs], minlength=states).astype(np.int32)
    _drop_dead_ends(entering, pairs, table.state, left, usable)
    return usable


@kernel
def _drop_dead_ends(
    entering: Rows, pairs: Indices, owner: Indices, left: Indices, usable: Flags
) -> None:
    stack, height = np.empty(len(left), np.int32), 0
    for state in range(len(left)):
        stack[height] = state
        height += left[state] == 0
    while height:
        height -= 1
        state = stack[height]
        for entry in range(entering.first[state], entering.first[state + 1]):
            pair = pairs[entering.column[entry]]
            if usable[pair]:
                usable[pair] = False
                left[owner[pair]] -= 1
                if left[owner[pair]] == 0:
                    stack[height] = owner[pair]
                    height += 1
