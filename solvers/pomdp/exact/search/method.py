"""`method="search"`: solve the start belief, and turn its best plan into a policy graph."""

from dataclasses import replace
from functools import partial

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, owners, starts
from beliefkit.framework.kernels import small_kernel, wide
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.cells import whole_layers
from beliefkit.solvers.pomdp.dynamics import (
    Dynamics,
    Outcomes,
    allocate_outcomes,
    belief_row,
    dynamics_of,
)
from beliefkit.solvers.pomdp.exact.budget import (
    Budget,
    OverBudget,
    solve_or_fall_back,
    solve_within,
)
from beliefkit.solvers.pomdp.exact.search.belief_table import (
    NONE,
    BeliefTable,
    allocate_table,
    expand,
    find_or_add,
    first_best,
    has_room,
)
from beliefkit.solvers.pomdp.exact.search.branch_and_bound import solve_node, steps_per_call
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.policy_graph import PolicyGraph, evaluate_graph
from beliefkit.solvers.pomdp.solutions import graph_solution
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

MOST_BELIEFS = 2**23


@solver("search", "pomdp", ["finite"])
def solve_by_search(problem: Problem) -> Solution:
    """Bounds that meet at the start belief, and are true but looser at any other."""
    return solve_or_fall_back(problem, "search", _search)


def try_search(problem: Problem, clock: Clock) -> Solution | None:
    """The solution, or None as soon as it is clear that it will not be found in time."""
    return solve_within(problem, Budget(clock, trial=True), _search)


def search_within(problem: Problem, most_beliefs: int) -> Solution | None:
    """The solution, or None if it takes more beliefs: the same answer on every machine."""
    return solve_within(problem, Budget(problem.clock), partial(_search, most_beliefs=most_beliefs))


def _search(problem: Problem, budget: Budget, most_beliefs: int = MOST_BELIEFS) -> Solution:
    dynamics = dynamics_of(problem)
    horizon = dynamics.layers
    bounds = fast_informed_values(replace(problem, clock=budget.clock), dynamics)
    # A small tree needs no large table: it has under branches ** horizon nodes for each root.
    branches = max(dynamics.actions * dynamics.observations, 2)
    capacity = min(4 * branches ** min(horizon, 32) + 4, most_beliefs)
    table, outcomes = allocate_table(bounds, dynamics.states, capacity), allocate_outcomes(dynamics)
    start, depth = belief_row(problem.model.start), 0
    while depth < horizon:
        # A trial starts from later stages first, which shows how fast the work grows.
        depth = min(depth + 1 + depth // 8, horizon) if budget.trial else horizon
        if not has_room(table, outcomes):
            raise OverBudget
        placed = start._replace(column=start.column + (horizon - depth) * dynamics.states)
        root = find_or_add(table, placed, 0, 1.0)
        solve_node(dynamics, table, outcomes, root, budget)
        budget.check_progress(depth, horizon)
    graph = _policy_graph(_best_plans(dynamics, table, outcomes, root, budget), dynamics, budget)
    vectors = evaluate_graph(dynamics, whole_layers(dynamics), graph, 0.0, budget.clock)
    budget.check_time()
    value = table.nodes[root]["value"]
    return graph_solution(problem, "search", graph._replace(vectors=vectors), bounds, upper=value)


def _best_plans(
    dynamics: Dynamics, table: BeliefTable, outcomes: Outcomes, root: int, budget: Budget
) -> list[Indices]:
    """For each stage, [belief, 1 + observation]: the best action, then the next stage's beliefs."""
    nodes, stages, size = np.array([root], np.int32), [], 0
    chances, step = np.empty(dynamics.observations), steps_per_call(dynamics, outcomes)
    for _ in range(dynamics.layers):
        size += len(nodes) * (1 + dynamics.observations)
        budget.check_size(size)
        plans = np.empty((len(nodes), 1 + dynamics.observations), np.int32)
        for first in range(0, len(nodes), step):
            part = slice(first, first + step)
            if not _fill_plans(dynamics, table, outcomes, nodes[part], plans[part], chances):
                raise OverBudget
            budget.check_time()
        nodes = np.unique(plans[:, 1:])
        plans[:, 1:] = nodes.searchsorted(plans[:, 1:])
        stages.append(plans)
    return stages


def _policy_graph(stages: list[Indices], dynamics: Dynamics, budget: Budget) -> PolicyGraph:
    """The plans as a graph, not yet evaluated. Beliefs with the same plan share a node."""
    layers, node_of_belief = [], np.zeros(1, np.intp)
    for plans in reversed(stages):
        plans[:, 1:] = node_of_belief[plans[:, 1:]]
        as_bytes = plans.view(f"V{plans[0].nbytes}").ravel()
        _, distinct, node_of_belief = np.unique(as_bytes, return_index=True, return_inverse=True)
        layers.append(plans[distinct])
    layers.reverse()
    first, plans = starts([len(layer) for layer in layers]), np.concatenate(layers)
    budget.check_size(len(plans) * dynamics.states)
    layer = owners(first)
    successor = plans[:, 1:] + first[layer + 1, None]
    successor[first[-2] :] = -1
    return PolicyGraph(
        layer, plans[:, 0].copy(), successor, np.zeros((len(plans), dynamics.states))
    )


@small_kernel
def _fill_plans(
    dynamics: Dynamics,
    table: BeliefTable,
    outcomes: Outcomes,
    nodes: Indices,
    plans: Indices,
    chances: Floats,
) -> bool:
    """False if the table fills up. An impossible observation is treated as the likeliest one."""
    places = len(table.upper)
    for i in range(len(nodes)):
        if not has_room(table, outcomes):
            return False
        node, children = wide(nodes[i]), plans[i, 1:]
        plans[i, 0] = action = wide(table.nodes[node].action)
        expand(dynamics, table, outcomes, node, action, places, children, chances)
        likeliest = children[first_best(chances)]
        for seen in range(len(children)):
            if children[seen] == NONE:
                children[seen] = likeliest
    return True
