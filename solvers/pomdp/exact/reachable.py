"""Branch and bound over the beliefs that the start can lead to, each solved once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import Alarm, has_rung, kernel, wide
from beliefkit.solvers.pomdp.dynamics import Dynamics, Outcomes, propagate
from beliefkit.solvers.pomdp.exact.budget import MOST_VALUES

MOST_BELIEFS = 2**23
TIE = 1e-13
UNSOLVED = -1


class Tree(NamedTuple):
    """The beliefs met so far. Those that agree to twelve digits in every state are one node."""

    ceiling: Floats  # [place, action]: upper bounds on action values, exact at the last stage
    beliefs: Rows  # [node, place]
    bits: NDArray[np.int64]  # the beliefs' weights, as integers
    value: Floats  # [node]: an upper bound until the node is solved
    choice: Indices  # [node] -> action, or UNSOLVED
    key: NDArray[np.int64]  # [node]
    chain: Indices  # [node] -> the next in its bucket
    bucket: Indices  # [key % buckets] -> node
    size: Indices  # nodes, buckets
    digits: NDArray[np.int64]  # [state], all zero between calls
    scores: Floats  # [action]


def new_tree(ceiling: Floats, states: int, nodes: int) -> Tree:
    """Memory is reserved for that many nodes, and used only as the tree grows."""
    first, choice, chain, bucket = (np.empty(2 * nodes, np.int32) for _ in range(4))
    first[0], bucket[0] = 0, -1
    entries = min(nodes * states, MOST_VALUES)
    beliefs = Rows(first, np.empty(entries, np.int32), np.empty(entries))
    return Tree(
        ceiling, beliefs, beliefs.weight.view(np.int64), np.empty(nodes), choice,
        np.empty(nodes, np.int64), chain, bucket, np.array([0, 1], np.int32),
        np.zeros(states, np.int64), np.empty(ceiling.shape[1]),
    )  # fmt: skip


class Path(NamedTuple):
    """The state of the search at each depth."""

    node: Indices  # [depth]
    hopes: Floats  # [depth, action]: upper bounds; minus infinity once tried
    action: Indices  # [depth]: the one being tried, or -1
    settled: Floats  # [depth]: the part of its value that does not depend on its children
    child: Indices  # [depth, observation] -> node, or -1
    chance: Floats  # [depth, observation]
    best: Floats  # [depth]
    best_action: Indices  # [depth]


def new_path(depth: int, actions: int, observations: int) -> Path:
    node, action, best_action = np.empty((3, depth), np.int32)
    child, chance = np.empty((depth, observations), np.int32), np.empty((depth, observations))
    hopes, settled, best = np.empty((depth, actions)), np.empty(depth), np.empty(depth)
    return Path(node, hopes, action, settled, child, chance, best, best_action)


@kernel(_nrt=False)
def explore(
    dynamics: Dynamics, tree: Tree, path: Path, outcomes: Outcomes, root: int, alarm: Alarm
) -> bool:
    """Solve the root, unless the alarm rings or the tree fills up."""
    depth, entering = -1, root if tree.choice[root] == UNSOLVED else -1
    while tree.choice[root] == UNSOLVED:
        if has_rung(alarm) or is_full(tree, outcomes):
            return False
        if entering >= 0:
            depth += 1
            _score(tree, tree.beliefs, entering, path.hopes[depth])
            path.node[depth], path.action[depth] = entering, -1
            path.best[depth], path.best_action[depth], entering = -np.inf, -1, -1
        node, action = wide(path.node[depth]), wide(path.action[depth])
        child, chance, hopes = path.child[depth], path.chance[depth], path.hopes[depth]
        if action >= 0:
            future, likeliest = 0.0, 0.0
            for seen in range(len(child)):
                if child[seen] >= 0:
                    future += chance[seen] * tree.value[child[seen]]
                    if tree.choice[child[seen]] == UNSOLVED and chance[seen] > likeliest:
                        entering, likeliest = child[seen], chance[seen]
            value = path.settled[depth] + dynamics.discount * future
            if _beats(value, action, path.best[depth], wide(path.best_action[depth])):
                if entering >= 0:
                    continue
                path.best[depth], path.best_action[depth] = value, action
            entering = -1
        action = _first_best(hopes)
        best, best_action = path.best[depth], wide(path.best_action[depth])
        if hopes[action] > -np.inf and _beats(hopes[action], wide(-1), best, best_action):
            hopes[action], path.action[depth] = -np.inf, action
            path.settled[depth] = expand(
                dynamics, tree, outcomes, node, action, child, chance, np.bool_(False)
            )
        else:
            tree.value[node], tree.choice[node] = best, best_action
            depth -= 1
    return True


@kernel(_nrt=False)
def is_full(tree: Tree, outcomes: Outcomes) -> bool:
    """Whether one more expansion might not fit."""
    nodes, joint = tree.size[0], outcomes.joint
    entries = tree.beliefs.first[nodes] + len(joint.weight)
    return bool(nodes + len(joint.first) > len(tree.value) or entries > len(tree.bits))


@kernel(_nrt=False)
def expand(
    dynamics: Dynamics,
    tree: Tree,
    outcomes: Outcomes,
    node: int,
    action: int,
    child: Indices,
    chance: Floats,
    keep_last: np.bool_,
) -> float:
    """Find a node's children. Gives the reward, plus the value of last-stage children not kept."""
    value, joint = propagate(dynamics, tree.beliefs, node, action, outcomes), outcomes.joint
    for seen in range(len(child)):
        child[seen], chance[seen] = -1, 0.0
        for entry in range(joint.first[seen], joint.first[seen + 1]):
            chance[seen] += joint.weight[entry]
        if chance[seen] > 0:
            if keep_last or joint.column[joint.first[seen]] < len(tree.ceiling) - dynamics.states:
                child[seen] = node_of(tree, joint, seen, chance[seen])
            else:
                _score(tree, joint, seen, tree.scores)
                value += dynamics.discount * tree.scores[_first_best(tree.scores)]
    return value


@kernel(_nrt=False)
def node_of(tree: Tree, rows: Rows, row: int, total: float) -> int:
    """The node for a row divided by its total, which is added if it is new."""
    (first, column, weight), states = tree.beliefs, len(tree.digits)
    new = wide(tree.size[0])
    begin, size, key = first[new], rows.first[row + 1] - rows.first[row], 0
    offset = rows.column[rows.first[row]] // states * states
    for i in range(size):
        column[begin + i] = place = rows.column[rows.first[row] + i]
        weight[begin + i] = rows.weight[rows.first[row] + i] / total
        tree.digits[place - offset] = digits = _rounded(tree.bits[begin + i])
        mixed = (digits ^ (place * 0x2545F4914F6CDD1D)) * 0x5851F42D4C957F2D
        key += (mixed ^ (mixed >> 29)) * 0x14057B7EF767814F >> 24  # a sum, as rows are unsorted
    node = tree.bucket[key & (tree.size[1] - 1)]
    while node >= 0:
        same = tree.key[node] == key and first[node + 1] - first[node] == size
        if same and 0 <= column[first[node]] - offset < states:
            for entry in range(first[node], first[node + 1]):
                same &= tree.digits[column[entry] - offset] == _rounded(tree.bits[entry])
            if same:
                break
        node = tree.chain[node]
    for i in range(size):
        tree.digits[column[begin + i] - offset] = 0
    if node >= 0:
        return wide(node)
    first[new + 1], tree.key[new], tree.size[0] = begin + size, key, new + 1
    _score(tree, tree.beliefs, new, tree.scores)
    best = _first_best(tree.scores)
    tree.value[new] = tree.scores[best]
    tree.choice[new] = best if offset + states == len(tree.ceiling) else UNSOLVED
    _file(tree, new)
    return new


@kernel(_nrt=False)
def _file(tree: Tree, new: int) -> None:
    """Put a new node in its bucket, doubling the buckets when they are as many as the nodes."""
    first = new
    if new == tree.size[1]:
        first, tree.size[1] = 0, 2 * new
        for bucket in range(2 * new):
            tree.bucket[bucket] = -1
    for node in range(first, new + 1):
        bucket = tree.key[node] & (tree.size[1] - 1)
        tree.chain[node], tree.bucket[bucket] = tree.bucket[bucket], node


@kernel(_nrt=False)
def _rounded(bits: int) -> int:
    return (bits + 2048) >> 12


@kernel(_nrt=False)
def _score(tree: Tree, rows: Rows, row: int, scores: Floats) -> None:
    for action in range(len(scores)):
        total = 0.0
        for entry in range(rows.first[row], rows.first[row + 1]):
            total += rows.weight[entry] * tree.ceiling[rows.column[entry], action]
        scores[action] = total


@kernel(_nrt=False)
def _beats(value: float, action: int, best: float, best_action: int) -> bool:
    """Ties, to within rounding, go to the first action."""
    if best_action < 0:
        return True
    return (
        value >= best - TIE * abs(best) if action < best_action else value > best + TIE * abs(best)
    )


@kernel(_nrt=False)
def _first_best(scores: Floats) -> int:
    best = 0
    for action in range(1, len(scores)):
        if scores[best] == -np.inf or scores[action] > scores[best] + TIE * abs(scores[best]):
            best = action
    return best
