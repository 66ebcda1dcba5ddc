"""From weights on deterministic policies to one policy that earns and spends as much."""

import numpy as np

from beliefkit.framework.arrays import Floats, sum_by
from beliefkit.framework.policies.mixed import MixedPolicy
from beliefkit.framework.policies.states import RandomisedPolicy
from beliefkit.solvers.chains.chain import chain_values
from beliefkit.solvers.mdp.bellman import q_values
from beliefkit.solvers.mdp.constrained.occupancy import Occupancy
from beliefkit.solvers.mdp.structure import rule_transition
from beliefkit.solvers.problem import Problem


class MarkovRule:
    """Takes each state's pairs in proportion to how often the mix does (Derman and Strauch 1966).

    With a horizon or a discount it has the very occupancy of the mix. Otherwise it need not: it may
    join closed classes, or enter them in the wrong proportions (Hordijk and Kallenberg 1984).
    """

    def __init__(self, problem: Problem, policies: list[Occupancy], weights: Floats) -> None:
        self._problem = problem
        self._chances: list[Floats] = []  # [layer][pair]
        weight = weights[:, None]
        heaviest = np.arange(len(weights))[:, None] == weights.argmax()
        for layer in range(len(policies[0].pairs)):
            pairs = np.array([policy.pairs[layer] for policy in policies])  # [policy, state]
            paid = weight * [policy.visits[layer] for policy in policies]
            unpaid = weight * [policy.unpaid_visits[layer] for policy in policies]
            # Follow the paid visits; failing those, the unpaid; or else the heaviest policy.
            share = np.where(paid.any(axis=0), paid, np.where(unpaid.any(axis=0), unpaid, heaviest))
            table = problem.model.table(layer)
            counts = sum_by(pairs.ravel(), share.ravel(), len(table.reward))
            counts[pairs] /= share.sum(axis=0)
            self._chances.append(counts)

    def values(self, amounts: list[Floats]) -> Floats:
        """[layer, state]: the value if `amounts[stage][pair]` are the rewards."""
        model, criterion = self._problem.model, self._problem.criterion
        if criterion.horizon is None:
            table, (chance,) = model.table(), self._chances
            reward = np.add.reduceat(chance * amounts[0], table.first_pair[:-1])
            return chain_values(rule_transition(table, chance), reward, criterion)[None]
        values, later = np.empty((criterion.horizon, len(model.states))), model.final_reward
        for stage in reversed(range(criterion.horizon)):
            table, chance = model.table(stage), self._chances[stage]
            q = np.empty(len(chance))
            q_values(table.transition, amounts[stage % len(amounts)], later, criterion.discount, q)
            later = values[stage] = np.add.reduceat(chance * q, table.first_pair[:-1])
        return values

    def policy(self) -> RandomisedPolicy:
        model = self._problem.model
        probability = np.zeros((len(self._chances), len(model.states), len(model.actions)))
        for stage, chance in enumerate(self._chances):
            probability[stage, model.table(stage).state, model.table(stage).action] = chance
        return RandomisedPolicy(model, self._problem.criterion, probability)


def draw_once(
    problem: Problem, policies: list[Occupancy], weights: Floats
) -> tuple[MixedPolicy, Floats]:
    """The policy that draws one of these stationary policies at the start, and its values."""
    table = problem.model.table()
    pairs = np.concatenate([policy.pairs for policy in policies])  # [component, state]
    values = [
        chain_values(table.transition.take(own), table.reward[own], problem.criterion)
        for own in pairs
    ]
    policy = MixedPolicy(problem.model, problem.criterion, weights, table.action[pairs])
    return policy, (weights @ np.array(values))[None]
