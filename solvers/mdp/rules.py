"""From a mix of deterministic policies to one randomised rule with the same occupancy."""

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.table import Table
from beliefkit.solvers.chains.chain import Chain
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.occupancy import Occupancy
from beliefkit.solvers.mdp.structure import any_pair, end_components, rule_transition
from beliefkit.solvers.problem import Problem


def rules_of(
    problem: Problem, policies: list[Occupancy], weights: Floats, wandering: float = 0.0
) -> list[Floats]:
    """[layer][pair]: the chance of taking each pair in its state.

    A state follows the visits that count; without any, those in passing (Hordijk and Kallenberg
    1984); and if it is never visited, the heaviest policy.
    """
    counted = mixed_counts(problem, policies, weights)
    if wandering:
        counted[0] += wandering * (wandering_counts(problem, counted[0]) - counted[0])
    passing = mixed_counts(problem, [p._replace(counted=p.passing) for p in policies], weights)
    rules = []
    for stage, usual in enumerate(policies[int(weights.argmax())].pairs):
        table = problem.model.table(stage)
        rule = np.zeros(len(table.reward))
        rule[usual] = 1.0
        rules.append(
            _in_proportion(table, counted[stage], _in_proportion(table, passing[stage], rule))
        )
    return rules


def mixed_counts(problem: Problem, policies: list[Occupancy], weights: Floats) -> list[Floats]:
    """[layer][pair]"""
    layers = range(len(policies[0].pairs))
    counts = [np.zeros(len(problem.model.table(stage).reward)) for stage in layers]
    for used in np.flatnonzero(weights):
        policy = policies[used]
        for count, pairs, visits in zip(counts, policy.pairs, policy.counted, strict=True):
            count[pairs] += weights[used] * visits
    return counts


def wandering_counts(problem: Problem, counts: Floats) -> Floats:
    """[pair]: the long-run shares of acting at random within the end components that hold `counts`.

    Adding any part of these to `counts` makes each such component a single closed class.
    """
    table = problem.model.table()
    affordable = (counts > 0) | (table.reward > -1e6 * problem.typical_reward)
    _, inside = end_components(table, affordable)
    rule = _in_proportion(table, inside.astype(np.float64), np.zeros(len(counts)))
    rule[table.first_pair[:-1][~any_pair(table, inside)]] = 1.0
    start = np.add.reduceat(counts, table.first_pair[:-1])
    chain = Chain(rule_transition(table, rule), np.arange(len(start), dtype=np.int32), Clock())
    return chain.frequencies(start)[0][table.state] * rule


def _in_proportion(table: Table, counts: Floats, otherwise: Floats) -> Floats:
    totals = np.add.reduceat(counts, table.first_pair[:-1])[table.state]
    return np.divide(counts, totals, out=otherwise, where=totals > 0)
