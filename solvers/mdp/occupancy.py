"""How often a policy takes each pair, weighted as the rewards are, and what it earns."""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.chain import Chain, chain_values
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.bellman import q_values
from beliefkit.solvers.mdp.structure import rule_transition
from beliefkit.solvers.problem import Problem


class Occupancy(NamedTuple):
    """Of a deterministic policy, from the start distribution."""

    pairs: Indices  # [layer, state]
    counted: Floats  # [layer, state]: the visits whose rewards count
    passing: Floats  # [layer, state]: under average reward, those before the long run
    final_reward: float

    def total(self, amounts: list[Floats]) -> float:
        """The expected sum of `amounts[stage][pair]`, which may have one stage for all."""
        if len(amounts) == 1:
            return float((self.counted * amounts[0][self.pairs]).sum())
        layers = zip(self.counted, amounts, self.pairs, strict=True)
        return float(sum(visits @ amount[pairs] for visits, amount, pairs in layers))


def occupancy_of(problem: Problem, choice: Indices) -> Occupancy:
    """For the policy that takes action `choice[layer, state]`."""
    model, criterion = problem.model, problem.criterion
    states = np.arange(len(model.states), dtype=np.int32)
    pairs = np.array([model.table(t).pairs(states, actions) for t, actions in enumerate(choice)])
    counted, passing, final_reward = np.zeros(choice.shape), np.zeros(choice.shape), 0.0
    if criterion.kind == "finite":
        visits = model.start
        for stage, taken in enumerate(pairs):
            counted[stage] = visits
            visits = criterion.discount * _onward(model.table(stage).transition, taken, visits)
        final_reward = float(visits @ model.final_reward)
    elif criterion.average:
        chain = Chain(model.table().transition, pairs[0], Clock())
        counted[0], passing[0] = chain.frequencies(model.start)
    else:
        equations = Chain(model.table().transition, pairs[0], Clock()).discounted(
            criterion.discount
        )
        counted[0] = np.maximum(equations.transposed().solve(model.start), 0.0)
    return Occupancy(pairs, counted, passing, final_reward)


def rule_values(
    problem: Problem, rules: list[Floats], amounts: list[Floats], final: Floats
) -> Floats:
    """[layer, state]: the sum of `amounts`, taking pairs with chances `rules[layer][pair]`."""
    model, criterion = problem.model, problem.criterion
    values = np.empty((len(rules), len(model.states)))
    if criterion.kind != "finite":
        table = model.table()
        paid = np.add.reduceat(rules[0] * amounts[0], table.first_pair[:-1])
        values[0] = chain_values(rule_transition(table, rules[0]), paid, criterion)
        return values
    for stage in reversed(range(len(rules))):
        table, amount = model.table(stage), amounts[stage % len(amounts)]
        worth = q_values(table.transition, amount, final, criterion.discount)
        final = values[stage] = np.add.reduceat(rules[stage] * worth, table.first_pair[:-1])
    return values


@kernel
def _onward(transition: Rows, pairs: Indices, visits: Floats) -> Floats:
    result = np.zeros(len(visits))
    for state, pair in enumerate(pairs):
        for entry in range(transition.first[pair], transition.first[pair + 1]):
            result[transition.column[entry]] += visits[state] * transition.weight[entry]
    return result
