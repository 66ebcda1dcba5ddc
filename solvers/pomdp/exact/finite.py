"""Exact alpha vectors for a finite horizon."""

import numpy as np

from beliefkit.framework.arrays import starts
from beliefkit.framework.policies.vectors import GraphPolicy
from beliefkit.solvers.bounds import Envelope, EnvelopeBounds
from beliefkit.solvers.pomdp.exact.backup import backup
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution


@solver("exact", "pomdp", ["finite"])
def solve_finite(problem: Problem) -> Solution:
    model, horizon, discount = problem.model, problem.criterion.horizon, problem.criterion.discount
    assert horizon is not None
    steps = horizon if discount == 1 else min(horizon, 1 / (1 - discount))
    vectors, layers, slack = model.final_reward[None], [], [0.0]
    alarm = np.zeros(1, np.uint8)
    for stage in reversed(range(horizon)):
        value = float((vectors @ model.start).max())
        tolerance = min(problem.accepted_gap(value, value) / steps, 1e-7 * problem.typical_reward)
        tolerance = max(tolerance / 2, 1e-13 * problem.typical_reward)
        table, observations = model.table(stage), len(model.observations)
        layer = backup(table, observations, discount, vectors, tolerance, 10**7, alarm)
        assert layer is not None
        vectors = layer.vectors
        layers.append(layer)
        slack.append(layer.loss + discount * slack[-1])
    layers.reverse()
    first = starts([len(layer.action) for layer in layers])
    edges = [layer.successor + first[i + 1] for i, layer in enumerate(layers)]
    edges[-1][:] = -1
    envelope = Envelope(first, np.concatenate([layer.vectors for layer in layers]))
    action = np.concatenate([layer.action for layer in layers])
    policy = GraphPolicy(
        model, problem.criterion, first, envelope.vectors, action, np.concatenate(edges)
    )
    bounds = EnvelopeBounds(envelope, envelope, np.array(slack[:0:-1]))
    return problem.solution("exact", policy, bounds)
