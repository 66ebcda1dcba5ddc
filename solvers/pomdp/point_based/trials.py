"""Beliefs met on simulated runs from the start."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import Alarm, has_rung, kernel
from beliefkit.solvers.pomdp.cells import Cells
from beliefkit.solvers.pomdp.dynamics import (
    Dynamics,
    Outcomes,
    chosen,
    every_row,
    foresight,
    split,
    with_room,
)
from beliefkit.solvers.pomdp.point_based.backups import Shelf, best_node
from beliefkit.solvers.pomdp.point_based.lower import LowerBound

# Who picks an action: the policy so far; the upper bound, at the belief or one step ahead of it; the
# upper bound at the true state (forward search value iteration: Shani, Brafman and Shimony 2007).
POLICY, GREEDY, OPTIMIST, ORACLE, CHANCE = range(5)
# [kind of run, guide]: the chance of each guide at a step
GREEDY_GUIDE = np.array([[0.0, 1.0, 0.0, 0.0, 0.0]])
MIXED_GUIDES = np.array(
    [
        [0.0, 0.0, 1.0, 0.0, 0.0],
        [0.0, 0.0, 0.0, 1.0, 0.0],
        [0.5, 0.0, 0.25, 0.25, 0.0],
        [0.9, 0.0, 0.0, 0.05, 0.05],
    ]
)


def explore(
    lower: LowerBound,
    informed: Floats,
    guides: Floats,
    count: int,
    gap: float,
    negligible: float,
    random: np.random.Generator,
) -> Rows:
    """Two whole runs and `count` more beliefs, last first, as they are best backed up.

    Runs take the rows of `guides` in turn. One ends once little of `gap` can lie beyond it.
    """
    ahead = foresight(lower.dynamics)
    whole = ahead if lower.dynamics.following[-1] < 0 else min(ahead, 300)
    steps = min(count + 2 * int(whole), lower.most_beliefs)
    met = _runs(
        lower.dynamics, lower.cells, lower.shelf, lower.controller.action, informed, lower.start,
        guides, random.random((steps, 4)), max(int(ahead), steps // 4), 0.05 * gap,
        0.1 * negligible, lower.room, lower.clock.alarm(),
    )  # fmt: skip
    return chosen(Rows(*met), every_row(Rows(*met))[::-1])


@kernel
def _runs(
    dynamics: Dynamics,
    cells: Cells,
    shelf: Shelf,
    node_action: Indices,
    informed: Floats,
    start: Rows,
    guides: Floats,
    draws: Floats,
    longest: int,
    negligible_gap: float,
    negligible_chance: float,
    outcomes: Outcomes,
    alarm: Alarm,
) -> tuple[Indices, Indices, Floats]:
    first, column, weight = np.zeros(len(draws) + 1, np.int32), start.column[:0], start.weight[:0]
    sums, joint = np.empty(len(shelf.node)), outcomes.joint
    source, row, place, depth, run = start, 0, 0, 0, 0
    for step in range(len(draws)):
        begin, end = source.first[row], source.first[row + 1]
        room = np.int64(first[step] + end - begin)
        column, weight = with_room(column, room), with_room(weight, room)
        first[step + 1] = _copy(source, row, negligible_chance, column, weight, first[step])
        beliefs = Rows(first, column, weight)
        if has_rung(alarm):
            return first[: step + 2], column, weight
        # Drawing the state afresh would make the oracle dither, so it only starts a run.
        if depth == 0:
            place = column[_draw(weight, first[step], first[step + 1], draws[step, 3])]
        node, lower = best_node(cells, shelf, beliefs, step, sums)
        hopeful, upper = _best_action(informed, beliefs, step)
        kind = guides[run % len(guides)]
        guide = _draw(kind, np.int32(0), np.int32(len(kind)), draws[step, 0])
        action = np.int64(node_action[node]) if guide == POLICY else hopeful
        if guide == OPTIMIST:
            action = _look_ahead(dynamics, informed, beliefs, step, outcomes)
        elif guide == ORACLE:
            for other in range(informed.shape[1]):
                if informed[place, other] > informed[place, action]:
                    action = other
        elif guide == CHANCE:
            action = int(draws[step, 3] * informed.shape[1])
        split(dynamics, beliefs, step, action, outcomes)
        place, row = _step(dynamics, place, action, draws[step])
        depth += 1
        settled = (upper - lower) * dynamics.discount ** (depth - 1) <= negligible_gap
        source = joint
        if settled or depth >= longest or joint.first[row] == joint.first[row + 1]:
            source, row, depth, run = start, 0, 0, run + 1
    return first, column, weight


@kernel(inline="always")
def _copy(
    source: Rows, row: int, negligible: float, column: Indices, weight: Floats, end: int
) -> int:
    """Append a row, normalised and without its negligible entries; give the new end."""
    largest, total = 0.0, 0.0
    for entry in range(source.first[row], source.first[row + 1]):
        largest = max(largest, source.weight[entry])
    cursor = np.int64(end)
    for entry in range(source.first[row], source.first[row + 1]):
        if source.weight[entry] >= negligible * largest:
            column[cursor], weight[cursor] = source.column[entry], source.weight[entry]
            total += source.weight[entry]
            cursor += 1
    for entry in range(end, cursor):
        weight[entry] /= total
    return cursor


@kernel(_nrt=False)
def _look_ahead(
    dynamics: Dynamics, informed: Floats, beliefs: Rows, row: int, outcomes: Outcomes
) -> int:
    """The informed bound alone sees no point in gathering information; one step ahead it does."""
    joint, best, highest = outcomes.joint, 0, -np.inf
    for action in range(informed.shape[1]):
        value = split(dynamics, beliefs, row, action, outcomes)
        for seen in range(dynamics.observations):
            value += dynamics.discount * _best_action(informed, joint, seen)[1]
        if value > highest:
            best, highest = action, value
    return best


@kernel(_nrt=False)
def _best_action(informed: Floats, beliefs: Rows, row: int) -> tuple[int, float]:
    best, highest = 0, -np.inf
    for action in range(informed.shape[1]):
        value = 0.0
        for entry in range(beliefs.first[row], beliefs.first[row + 1]):
            value += beliefs.weight[entry] * informed[beliefs.column[entry], action]
        if value > highest:
            best, highest = action, value
    return best, highest


@kernel(inline="always")
def _step(dynamics: Dynamics, place: int, action: int, draws: Floats) -> tuple[int, int]:
    """The next place, and the observation made there."""
    moves, sights, states = dynamics.transition, dynamics.emission, dynamics.states
    layer = place // states
    row = dynamics.first_row[layer] + (place % states) * dynamics.reward.shape[1] + action
    state = moves.column[_draw(moves.weight, moves.first[row], moves.first[row + 1], draws[1])]
    row = dynamics.first_row[layer] + action * states + state
    seen = sights.column[_draw(sights.weight, sights.first[row], sights.first[row + 1], draws[2])]
    return dynamics.following[layer] * states + state, np.int64(seen)


@kernel
def _draw(weight: Floats, begin: int, end: int, uniform: float) -> int:
    for entry in range(begin, end - 1):
        uniform -= weight[entry]
        if uniform < 0:
            return entry
    return end - 1
