"""Occupancy measures: how often a policy visits each state, weighted as the rewards are."""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.chain import Chain
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.problem import Problem

GRACE = 2.0  # seconds past the time limit, in which the last policy found may still be evaluated


class Occupancy(NamedTuple):
    """Of a deterministic policy, from the start distribution."""

    pairs: Indices  # [layer, state]
    visits: Floats  # [layer, state]
    # [layer, state]: those whose rewards do not count. Under average reward they are the visits
    # before the long run, and under total reward the shares of the time at rest.
    unpaid_visits: Floats
    final_reward: float = 0.0

    def total(self, amounts: list[Floats]) -> float:
        """The expected sum of `amounts[stage][pair]`, which may have one stage for all."""
        if len(amounts) == 1:
            return float((self.visits * amounts[0][self.pairs]).sum())
        stages = zip(self.visits, amounts, self.pairs, strict=True)
        return float(sum(visits @ amount[pairs] for visits, amount, pairs in stages))


def occupancy_of(problem: Problem, choice: Indices) -> Occupancy:
    """For the policy that takes action `choice[layer, state]`."""
    model, criterion = problem.model, problem.criterion
    states = np.arange(len(model.states), dtype=np.int32)
    if model.staged:
        pairs = np.array(
            [model.table(stage).pairs(states, row) for stage, row in enumerate(choice)]
        )
    else:
        pairs = model.table().pairs(states, choice)
    if criterion.kind == "finite":
        visits = np.zeros((len(pairs) + 1, len(states)))
        visits[0] = model.start
        for stage, taken in enumerate(pairs):
            moving = criterion.discount * visits[stage]
            _push_forward(model.table(stage).transition, taken, moving, visits[stage + 1])
        final_reward = float(visits[-1] @ model.final_reward)
        return Occupancy(pairs, visits[:-1], np.zeros(pairs.shape), final_reward)
    chain = Chain(model.table().transition, pairs[0], Clock(problem.clock.remaining() + GRACE))
    if criterion.kind == "discounted":
        discounted = chain.discounted(criterion.discount).transposed().solve(model.start)
        return Occupancy(pairs, np.maximum(discounted, 0.0)[None], np.zeros(pairs.shape))
    long_run, transient = chain.frequencies(model.start)
    if criterion.average:
        return Occupancy(pairs, long_run[None], transient[None])
    return Occupancy(pairs, transient[None], long_run[None])


@kernel
def _push_forward(transition: Rows, pairs: Indices, mass: Floats, out: Floats) -> None:
    """out += mass · transition[pairs]"""
    for state, pair in enumerate(pairs):
        for entry in range(transition.first[pair], transition.first[pair + 1]):
            out[transition.column[entry]] += mass[state] * transition.weight[entry]
