"""One step of dynamic programming on alpha vectors, by incremental pruning.

A plan is an action and, for each observation, a vector to go on with. Its own vector is the reward
plus the sum of those vectors' projections, and it matters only at beliefs where each projection is
the best for its observation. So an action's plans are found depth first: fix the choice for one
observation, which walls in a region of beliefs, and prune the other observations' choices within
that region. The plans of all actions are then pruned together.
"""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import Alarm, has_rung, in_parallel, inner_kernel, kernel, wide
from beliefkit.solvers.pomdp.exact.budget import MOST_VALUES, Budget
from beliefkit.solvers.pomdp.exact.pruning import prune, sift
from beliefkit.solvers.problem import Problem

PARALLEL_FROM = 2000  # numbers in an action's projections; with fewer, threads only slow it


class Layer(NamedTuple):
    """Plans in order of action, whose envelope is within `loss` of the full backup's."""

    vectors: Floats  # [node, state]
    action: Indices  # [node]
    successor: Indices  # [node, observation] -> vector that was backed up
    witnesses: Floats  # [node, state]: a belief where the node is best
    loss: float


def finest_tolerance(problem: Problem) -> float:
    """Below this, pruning would be telling rounding errors apart."""
    return 1e-13 * problem.typical_reward


def backup(
    problem: Problem, stage: int, following: Floats, tolerance: float, budget: Budget
) -> Layer | None:
    """The step before `following` [vector, state], or None if it does not fit the budget."""
    table, observations = problem.model.table(stage), len(problem.model.observations)
    states, actions = following.shape[1], range(len(problem.model.actions))
    room, alarm = budget.room(len(actions) * (states + observations)), budget.clock.alarm()
    if observations * max(following.size, observations // 16) > MOST_VALUES:
        return None
    emission = table.emission
    assert emission is not None
    future = np.multiply(following.T, problem.criterion.discount, order="C")

    def plans(action: int) -> tuple[Floats, Indices, float]:
        if alarm[0]:
            return future, np.empty((0, observations), np.int32), 0.0
        projections = _project(table.transition, emission, action, observations, future, alarm)
        choices, loss = _cross_sum(projections, tolerance / 2, room, alarm)
        return _add_up(projections, choices, table.reward, action), choices, loss

    large = following.size * observations >= PARALLEL_FROM
    found = in_parallel(plans, actions) if large else map(plans, actions)
    vectors, choices, losses = zip(*found, strict=True)
    sizes = [len(chosen) for chosen in choices]
    if alarm[0] or not all(sizes):
        return None
    candidates = np.concatenate(vectors, axis=1)
    kept, witnesses, loss = prune(candidates, tolerance / 2, alarm)
    if alarm[0]:
        return None
    action = np.array(actions, np.int32).repeat(sizes)[kept]
    successor = np.concatenate(choices)[kept]
    return Layer(candidates.T[kept], action, successor, witnesses, loss + max(losses))


@kernel
def _project(
    transition: Rows, emission: Rows, action: int, observations: int, future: Floats, alarm: Alarm
) -> Floats:
    """[observation, state, vector]: the part of each future vector that an observation brings."""
    states, count = future.shape
    actions = (len(transition.first) - 1) // states
    projections = np.zeros((observations, states, count))
    for state in range(states):
        if has_rung(alarm):
            break
        pair = state * actions + action
        for move in range(transition.first[pair], transition.first[pair + 1]):
            reached = transition.column[move]
            row = action * states + reached
            for sight in range(emission.first[row], emission.first[row + 1]):
                seen = emission.column[sight]
                chance = transition.weight[move] * emission.weight[sight]
                for j in range(count):
                    projections[seen, state, j] += chance * future[reached, j]
    return projections


@kernel
def _add_up(projections: Floats, choices: Indices, reward: Floats, action: int) -> Floats:
    """[state, plan]"""
    observations, states, _ = projections.shape
    vectors = np.empty((states, len(choices)))
    for state in range(states):
        paid = reward[state * (len(reward) // states) + action]
        for plan in range(len(choices)):
            total = 0.0
            for seen in range(observations):
                total += projections[seen, state, choices[plan, seen]]
            vectors[state, plan] = paid + total
    return vectors


@kernel
def _cross_sum(
    projections: Floats, tolerance: float, room: int, alarm: Alarm
) -> tuple[Indices, float]:
    """The choices [plan, observation] that matter, or none if they do not fit; and the loss."""
    observations, states, count = projections.shape
    members = np.empty((observations, count), np.int32)
    # At each depth, an observation's remaining choices are the first few of its members.
    remaining = np.empty((observations + 1, observations), np.int32)
    branch = np.empty((observations + 1, 3), np.int32)  # observation, choices tried, walls above
    lost = np.empty(observations + 1)
    walls = np.empty((observations * count, states))
    witnesses = np.empty((observations, count, states))
    seed = np.empty(states)
    choices = np.empty((16, observations), np.int32)
    for seen in range(observations):
        remaining[0, seen] = count
        for j in range(count):
            members[seen, j] = j
    for state in range(states):
        seed[state] = 1 / states
    depth = plans = wall_count = wide(0)
    lost[0] = loss = 0.0
    while not has_rung(alarm):
        split, undecided = 0, 0
        for seen in range(observations):
            size = remaining[depth, seen]
            if size > 1:
                share = (tolerance - lost[depth]) / observations
                size, cost = sift(
                    projections[seen], members[seen, :size], walls[:wall_count], seed,
                    witnesses[seen], share, alarm,
                )  # fmt: skip
                remaining[depth, seen] = size
                lost[depth] += cost
            if size > 1 and (not undecided or size < remaining[depth, split]):
                split = seen
            undecided += size > 1
        if undecided > 1:
            branch[depth, 0], branch[depth, 1], branch[depth, 2] = split, 0, wall_count
        else:
            size = remaining[depth, split]
            if plans + size > room:
                break
            choices = _extended(choices, plans, members, wide(split), wide(size))
            plans, loss, depth = plans + size, max(loss, lost[depth]), depth - 1
            while depth >= 0 and branch[depth, 1] == remaining[depth, branch[depth, 0]]:
                depth -= 1
            if depth < 0:
                return choices[:plans], loss
        seen, tried, above = branch[depth, 0], branch[depth, 1], branch[depth, 2]
        rivals = members[seen, : remaining[depth, seen]]
        rivals[0], rivals[tried] = rivals[tried], rivals[0]
        _wall_in(projections[seen], rivals, walls[above:])
        seed, wall_count = witnesses[seen, rivals[0]], above + len(rivals) - 1
        branch[depth, 1] += 1
        for other in range(observations):
            remaining[depth + 1, other] = 1 if other == seen else remaining[depth, other]
        lost[depth + 1] = lost[depth]
        depth += 1
    return choices[:0], loss


@inner_kernel
def _wall_in(vectors: Floats, rivals: Indices, walls: Floats) -> None:
    """The walls of the region where the first rival is the best."""
    for j in range(1, len(rivals)):
        for state in range(len(vectors)):
            walls[j - 1, state] = vectors[state, rivals[j]] - vectors[state, rivals[0]]


@kernel
def _extended(choices: Indices, plans: int, members: Indices, split: int, count: int) -> Indices:
    """Add plans that take each observation's first member, but each of `count` for the split."""
    if plans + count > len(choices):
        old, choices = choices, np.empty((2 * (plans + count), len(members)), np.int32)
        for plan in range(plans):
            for seen in range(len(members)):
                choices[plan, seen] = old[plan, seen]
    for i in range(count):
        for seen in range(len(members)):
            choices[plans + i, seen] = members[seen, i if seen == split else 0]
    return choices
