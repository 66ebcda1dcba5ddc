"""From a controller and a set of belief points to the policy and bounds of a `Solution`."""

from dataclasses import dataclass

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.criterion import CriterionKind
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.solvers.bounds import Envelope
from beliefkit.solvers.pomdp.cells import Cells
from beliefkit.solvers.pomdp.controller import Controller
from beliefkit.solvers.pomdp.dynamics import Dynamics, value_range
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.solution import Solution

CRITERIA: tuple[CriterionKind, ...] = ("finite", "discounted", "total")


@dataclass(frozen=True, eq=False, repr=False)
class PointBounds:
    """Alpha vectors below. Above, bounds on each action's value at the corners of the simplex and
    at some other beliefs, with sawtooth interpolation between them."""

    lower: Envelope
    corner_values: Floats  # [layer, state, action]
    points: Rows  # [point, layer * states + state]
    point_values: Floats  # [point, action]

    def at(self, belief: Floats, layer: int) -> tuple[float, float]:
        held = np.flatnonzero(belief)
        vectors = self.lower.vectors[self.lower.first[layer] : self.lower.first[layer + 1]]
        lower = (vectors[:, held] @ belief[held]).max()
        upper = belief[held] @ self.corner_values[layer, held]
        if len(self.point_values):
            corners = self.corner_values.reshape(-1, len(upper))
            placed = np.zeros(len(corners))
            placed[layer * len(belief) + held] = belief[held]
            ratios = placed[self.points.column] / self.points.weight
            share = np.minimum.reduceat(ratios, self.points.first[:-1])
            near = np.flatnonzero(share).astype(np.int32)
            gain = self.points.take(near).matrix(len(corners)) @ corners - self.point_values[near]
            upper -= (share[near, None] * gain).max(axis=0, initial=0)
        return float(lower), float(max(lower, upper.max()))


def answer(
    problem: Problem,
    method: str,
    controller: Controller,
    corner_values: Floats,
    points: tuple[Rows, Floats] | None = None,
    upper: float | None = None,
) -> Solution:
    """`controller` has whole layers for cells, and is ordered by them."""
    model, actions = problem.model, len(problem.model.actions)
    first = starts(np.bincount(controller.cell))
    policy = GraphPolicy(
        model, problem.criterion, first, controller.vectors, controller.action, controller.successor
    )
    none = Rows(starts([]), np.zeros(0, np.int32), np.zeros(0)), np.zeros((0, actions))
    corners = corner_values.reshape(-1, len(model.states), actions)
    bounds = PointBounds(Envelope(first, controller.vectors), corners, *(points or none))
    lower, informed = bounds.at(model.start, 0)
    return problem.solution(
        method, policy, bounds, at_start=(lower, informed if upper is None else upper)
    )


def over_whole_layers(
    dynamics: Dynamics, cells: Cells, controller: Controller, nodes: Indices, blind: Controller
) -> Controller:
    """These nodes, worth the least that anything is outside their cells, and the blind ones."""
    uniform, states = cells.uniform, dynamics.states
    cell = controller.cell[nodes]
    layer = np.append(uniform.column[uniform.first[cell]] // states, blind.cell)
    order = np.argsort(layer, kind="stable")
    position = np.argsort(order).astype(np.int32)
    mine, blinds = position[: len(nodes)], position[len(nodes) :]

    vectors = np.empty((len(layer), states))
    vectors[blinds] = blind.vectors
    floor = value_range(dynamics)[0]
    for row, node, own in zip(mine.tolist(), nodes.tolist(), cell.tolist(), strict=True):
        places = uniform.column[uniform.first[own] : uniform.first[own + 1]]
        stage = places[0] // states
        vectors[row] = floor[stage]
        vectors[row, places - stage * states] = controller.vectors[node, : len(places)]

    action = np.append(controller.action[nodes], blind.action)
    successor = np.where(blind.successor < 0, -1, blinds[blind.successor])
    if len(nodes):
        renamed = np.full(len(controller.cell) + 1, -1, np.int32)
        renamed[nodes] = mine
        edges = renamed[controller.successor[nodes]]
        alike = layer[: len(nodes)] * dynamics.reward.shape[1] + action[: len(nodes)]
        successor = np.vstack([np.where(edges < 0, successor[alike], edges), successor])
    return Controller(layer[order].astype(np.int32), action[order], successor[order], vectors)
