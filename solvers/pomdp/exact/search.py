"""The exact value of the start belief over a finite horizon, by searching forward from it."""

from dataclasses import replace

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, owners, starts
from beliefkit.framework.kernels import kernel, wide
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.pomdp.cells import whole_layers
from beliefkit.solvers.pomdp.dynamics import (
    Dynamics,
    Outcomes,
    allocate_outcomes,
    belief_row,
    dynamics_of,
)
from beliefkit.solvers.pomdp.exact.budget import MOST_VALUES, Budget, within_limits
from beliefkit.solvers.pomdp.exact.reachable import (
    MOST_BELIEFS,
    Tree,
    expand,
    explore,
    is_full,
    new_path,
    new_tree,
    node_of,
)
from beliefkit.solvers.pomdp.informed import fast_informed_values
from beliefkit.solvers.pomdp.policy_graph import PolicyGraph, evaluate_graph
from beliefkit.solvers.pomdp.solutions import graph_solution
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution


@solver("search", "pomdp", ["finite"])
def solve_by_search(problem: Problem) -> Solution:
    """Bounds that meet at the start belief, and are true but looser at any other."""
    return within_limits(problem, "search", _search)


def try_search(problem: Problem, clock: Clock) -> Solution | None:
    """The solution, or None as soon as it is clear that it will not be found in time."""
    return _search(problem, Budget(clock, hasty=True))


def search_within(problem: Problem, most_beliefs: int) -> Solution | None:
    """The solution, or None if it takes more beliefs: the same answer on every machine."""
    return _search(problem, Budget(problem.clock, hasty=False), most_beliefs)


def _search(problem: Problem, budget: Budget, most_beliefs: int = MOST_BELIEFS) -> Solution | None:
    model, dynamics, clock = problem.model, dynamics_of(problem), budget.clock
    horizon, states = dynamics.layers, dynamics.states
    ceiling = fast_informed_values(replace(problem, clock=clock), dynamics)
    tree, outcomes = new_tree(ceiling, states, most_beliefs), allocate_outcomes(dynamics)
    path = new_path(horizon, len(model.actions), dynamics.observations)
    start, depth = belief_row(model.start), 0
    while depth < horizon:
        # Starting at later stages first shows how fast the work grows.
        depth = min(depth + 1 + depth // 8, horizon) if budget.hasty else horizon
        if is_full(tree, outcomes):
            return None
        root = node_of(
            tree, start._replace(column=start.column + (horizon - depth) * states), 0, 1.0
        )
        solved = explore(dynamics, tree, path, outcomes, root, clock.alarm())
        if not (solved and budget.allows(depth, horizon)):
            return None
    if (graph := _policy_graph(dynamics, tree, outcomes, root, clock)) is None:
        return None
    graph = graph._replace(
        vectors=evaluate_graph(dynamics, whole_layers(dynamics), graph, 0.0, clock)
    )
    if clock.expired():
        return None
    return graph_solution(problem, "search", graph, ceiling, upper=tree.value[root])


def _policy_graph(
    dynamics: Dynamics, tree: Tree, outcomes: Outcomes, root: int, clock: Clock
) -> PolicyGraph | None:
    """The best plan, not yet evaluated. Beliefs with the same plan share a node."""
    nodes, layers, size = np.array([root], np.int32), [], 0
    for _ in range(dynamics.layers):
        size += len(nodes) * (1 + dynamics.observations)
        if size > MOST_VALUES or clock.expired():
            return None
        plans = np.empty((len(nodes), 1 + dynamics.observations), np.int32)  # action, children
        if not _follow(dynamics, tree, outcomes, nodes, plans, np.empty(dynamics.observations)):
            return None
        nodes, places = np.unique(plans[:, 1:].ravel(), return_inverse=True)
        plans[:, 1:] = places.reshape(len(plans), -1)
        layers.append(plans)
    merged = np.zeros(1, np.intp)
    for layer, plans in reversed(list(enumerate(layers))):
        plans[:, 1:] = merged[plans[:, 1:]]
        whole_rows = plans.view(f"V{plans[0].nbytes}").ravel()
        _, distinct, merged = np.unique(whole_rows, return_index=True, return_inverse=True)
        layers[layer] = plans[distinct]
    first = starts([len(plans) for plans in layers])
    if int(first[-1]) * dynamics.states > MOST_VALUES:
        return None
    plans = np.concatenate(layers)
    successor = plans[:, 1:] + first[owners(first) + 1, None]
    successor[first[-2] :] = -1
    vectors = np.zeros((len(plans), dynamics.states))
    return PolicyGraph(owners(first), plans[:, 0].copy(), successor, vectors)


@kernel(_nrt=False)
def _follow(
    dynamics: Dynamics,
    tree: Tree,
    outcomes: Outcomes,
    nodes: Indices,
    plans: Indices,
    chance: Floats,
) -> bool:
    """Fill in each node's plan. An impossible observation is treated as the likeliest one."""
    for i in range(len(nodes)):
        if is_full(tree, outcomes):
            return False
        node, child = wide(nodes[i]), plans[i, 1:]
        plans[i, 0] = action = wide(tree.choice[node])
        expand(dynamics, tree, outcomes, node, action, child, chance, np.bool_(True))
        likeliest = 0
        for seen in range(len(child)):
            if chance[seen] > chance[likeliest]:
                likeliest = seen
        for seen in range(len(child)):
            if child[seen] < 0:
                child[seen] = child[likeliest]
    return True
