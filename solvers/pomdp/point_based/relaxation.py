"""The finite decision problem on belief points whose values bound the optimum from above.

After an action and an observation, the agent is told which point of a mixture it is at, but only
once it has chosen its next action. That is the fast informed bound on a POMDP whose states are the
points, as in GapMin. A pair is `point * actions + action`; the first points are the
corners, one for each place.
"""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import Alarm, has_rung, kernel
from beliefkit.solvers.pomdp.point_based.interpolation import mixed


class Relaxation(NamedTuple):
    """An expanded pair has a branch for each observation. Any other is bounded by the mixture that
    its point was first written as, or keeps its value if the point is a corner."""

    values: Floats  # [point, action]
    origin: Indices  # [point] -> the branch that holds its belief and first mixtures
    reward: Floats  # [pair]
    span: Indices  # [pair, (first branch, end)]; -1 until expanded
    chance: Floats  # [branch], discounted
    using: Indices  # [branch, action] -> mixture
    choice: Indices  # [branch] -> the action with the highest bound
    mixtures: Rows  # [mixture, point]


@kernel(fastmath={"contract", "reassoc"})
def sweep(relaxed: Relaxation, pairs: Indices, rechoose: int, alarm: Alarm) -> Floats:
    """Update `pairs` in turn, and give the changes. Turns from `rechoose` on review choices."""
    values, mixtures, using, choice = (
        relaxed.values,
        relaxed.mixtures,
        relaxed.using,
        relaxed.choice,
    )
    actions, change = values.shape[1], np.zeros(len(pairs))
    for turn in range(len(pairs)):
        if has_rung(alarm):
            break
        pair = pairs[turn]
        point, action, value = pair // actions, pair % actions, relaxed.reward[pair]
        if relaxed.span[pair, 0] < 0:
            value = mixed(mixtures, using[relaxed.origin[point], action], values, action)
        for branch in range(relaxed.span[pair, 0], relaxed.span[pair, 1]):
            kept = choice[branch]
            best = mixed(mixtures, using[branch, kept], values, kept)
            for other in range(actions * (turn >= rechoose)):
                if other != kept:
                    bound = mixed(mixtures, using[branch, other], values, other)
                    if bound > best:
                        best, choice[branch] = bound, other
            value += relaxed.chance[branch] * best
        change[turn], values[point, action] = value - values[point, action], value
    return change


@kernel(fastmath={"contract", "reassoc"})
def shares(relaxed: Relaxation, lower: Floats, breadth: float, alarm: Alarm) -> Floats:
    """[branch, action]: how to divide attention among the actions that are nearly the best.

    Lowering only the highest bound gains little when others are close behind. Those within
    `breadth` times the gap above `lower` [branch] get a part.
    """
    parts: Floats = np.zeros(relaxed.using.shape)
    for branch in range(len(parts)):
        if has_rung(alarm):
            break
        best, total = -np.inf, 0.0
        for action in range(parts.shape[1]):
            row = relaxed.using[branch, action]
            parts[branch, action] = mixed(relaxed.mixtures, row, relaxed.values, action)
            best = max(best, parts[branch, action])
        margin = max(breadth * (best - lower[branch]), 1e-300)
        for action in range(parts.shape[1]):
            parts[branch, action] = max(0.0, 1 - (best - parts[branch, action]) / margin) ** 2
            total += parts[branch, action]
        for action in range(parts.shape[1]):
            parts[branch, action] /= total
    return parts


@kernel
def spread(
    relaxed: Relaxation, parts: Floats, pairs: Indices, waiting: Floats, alarm: Alarm
) -> Floats:
    """Pass the chance `waiting` [pair] at each of `pairs` on to the next ones, and give it."""
    mixtures, actions = relaxed.mixtures, relaxed.values.shape[1]
    passed = np.zeros(len(pairs))
    for turn in range(len(pairs)):
        pair = pairs[turn]
        if waiting[pair] < 1e-8 or has_rung(alarm):
            continue
        passed[turn], waiting[pair] = waiting[pair], 0.0
        begin, end = relaxed.span[pair, 0], relaxed.span[pair, 1]
        expanded = begin >= 0
        if not expanded:
            begin, end = relaxed.origin[pair // actions], relaxed.origin[pair // actions] + 1
        for branch in range(begin, end):
            for action in range(actions):
                part = parts[branch, action] if expanded else 1.0 * (action == pair % actions)
                chance, row = (
                    passed[turn] * relaxed.chance[branch] * part,
                    relaxed.using[branch, action],
                )
                for entry in range(mixtures.first[row], mixtures.first[row + (chance > 0)]):
                    following = mixtures.column[entry] * actions + action
                    waiting[following] += chance * mixtures.weight[entry]
    return passed
