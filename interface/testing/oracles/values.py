"""The value of the best policy, and of a given one, for any kind of model."""

from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.errors import ModelError
from beliefkit.framework.policies.states import RandomisedPolicy, StatePolicy
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.framework.tabular import Model
from beliefkit.testing.oracles.arrays import Arrays
from beliefkit.testing.oracles.chains import expectation
from beliefkit.testing.oracles.hidden import bracket, expectimax, graph_values
from beliefkit.testing.oracles.histories import paths
from beliefkit.testing.oracles.observed import best_values, rule_values


def optimal_value(
    model: Model, belief: Any = None, *, average: bool = False, stage: int = 0
) -> float:
    """The optimum from `belief`, a vector over the states that defaults to the start."""
    if model.compile().kind == "pomdp" and model.horizon is None:
        raise ModelError("brute force only bounds a POMDP with no horizon: use optimal_bounds")
    return optimal_bounds(model, belief, average=average, stage=stage)[0]


def optimal_bounds(
    model: Model, belief: Any = None, *, average: bool = False, stage: int = 0
) -> tuple[float, float]:
    """Bounds on the optimum. They are equal, except for a POMDP with no horizon."""
    arrays = Arrays.of(model)
    at = arrays.start if belief is None else np.asarray(belief, float)
    if model.compile().kind == "mdp":
        value = expectation(at, best_values(arrays, average, stage))
    elif average:
        raise ModelError("average reward is for MDPs only")
    elif arrays.horizon is None:
        return bracket(arrays, at)
    else:
        value = expectimax(arrays, at, stage)
    return value, value


def policy_value(model: Model, policy: Any, *, average: bool = False) -> float:
    """The expected return of a table or a graph; with a horizon, of any deterministic policy."""
    arrays = Arrays.of(model)
    if isinstance(policy, StatePolicy | RandomisedPolicy):
        return expectation(arrays.start, rule_values(arrays, action_rule(policy), average))
    if isinstance(policy, GraphPolicy):
        values = graph_values(model, policy.first_node, policy.action, policy.successor)
        node = (policy.alpha_vectors[: policy.first_node[1]] @ policy.model.start).argmax()
        return expectation(arrays.start, values[node])
    return sum(path.chance * path.earned for path in paths(model, policy))


def action_rule(policy: StatePolicy | RandomisedPolicy) -> Floats:
    """[layer, state, action]: the probability of each action."""
    if isinstance(policy, RandomisedPolicy):
        return policy.probability
    return np.eye(len(policy.model.actions))[policy.choice]
