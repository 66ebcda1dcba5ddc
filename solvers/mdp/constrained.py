"""Constrained MDPs: the linear programme over occupancies, by column generation.

Every occupancy is a mix of those of deterministic policies (Altman 1999). A small programme mixes
the policies found so far and prices the constraints; solving the MDP with its costs charged at
those prices gives both the next policy and an upper bound (Dantzig and Wolfe 1960).
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.errors import ModelError
from beliefkit.framework.policies.states import RandomisedPolicy, StatePolicy
from beliefkit.solvers.bounds import StateBounds
from beliefkit.solvers.chains.timing import OutOfTime
from beliefkit.solvers.mdp.master import Mix, best_mix, least_excess
from beliefkit.solvers.mdp.occupancy import Occupancy, occupancy_of, rule_values
from beliefkit.solvers.mdp.rewards import costs_of, name_of, with_rewards
from beliefkit.solvers.mdp.rules import mixed_counts, rules_of, wandering_counts
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import Solver
from beliefkit.solvers.solution import Solution

SLACK = 1e-9  # the share of a limit by which rounding may pass it
PRICING_TOLERANCE = 1e-10


def solve_constrained(problem: Problem, unconstrained: Solver) -> Solution:
    columns = Columns(problem, unconstrained)
    try:
        columns.find_feasible()
    except OutOfTime:
        raise ModelError(
            f"time ran out before any policy for {problem.model.name} met the constraints; "
            "raise time_limit"
        ) from None
    with suppress(OutOfTime):
        columns.optimise()
    return columns.solution()


class Columns:
    """The policies found so far, and the best mix of them. Costs are counted in `units`."""

    def __init__(self, problem: Problem, unconstrained: Solver) -> None:
        self.problem, self.unconstrained = problem, unconstrained
        given = [(limit, costs_of(limit, problem.model)) for limit in problem.constraints]
        binding = [(limit, costs) for limit, costs in given if limit.limit < math.inf]
        self.constraints = [limit for limit, _ in binding]
        self.units = np.array([_unit(float(limit.limit), costs) for limit, costs in binding])
        self.limits = np.array([float(limit.limit) for limit in self.constraints]) / self.units
        self.costs = [costs for _, costs in binding]
        self.rewards = [table.reward for table in problem.model.tables]
        self.policies: list[Occupancy] = []
        self.values, self.excess = np.empty(0), np.empty((len(binding), 0))  # [..., policy]
        self.mix = Mix(np.ones(1), np.zeros(len(binding)))
        self.upper, self._pricing_seconds = math.inf, 0.0

    def find_feasible(self) -> None:
        self.upper, _ = self._price(1.0, self.mix.prices)
        while self._excess(self.mix).max(initial=0.0) > SLACK / 4:
            self.mix = self._solved(least_excess(self.excess, self.problem.clock))
            if (worst := self._excess(self.mix).max()) <= SLACK / 4:
                return
            bound, is_new = self._price(0.0, self.mix.prices)
            if not is_new or -bound > worst * (1 - 1e-6):
                if self.problem.clock.expired():
                    raise OutOfTime
                raise self._infeasible()

    def optimise(self) -> None:
        problem, is_new = self.problem, True
        while is_new and not self._report():
            self.mix = self._best(np.maximum(self._excess(self.mix), 0.0))
            if self._report() or problem.clock.remaining() < 2 * self._pricing_seconds:
                return
            bound, is_new = self._price(1.0, self.mix.prices)
            self.upper = min(self.upper, bound)

    def solution(self) -> Solution:
        problem, model = self.problem, self.problem.model
        best: tuple[float, list[Floats], Floats] | None = None
        for rules in filter(self._keeps_to_limits, self._candidates()):
            values = rule_values(problem, rules, self.rewards, model.final_reward)
            value = float(model.start @ values[0])
            best = best if best and best[0] >= value else (value, rules, values)
            if value >= self._value() - problem.accepted_gap(value, self.upper) / 2:
                break
        if best is None:
            raise ModelError(
                f"no stationary policy was found that meets the constraints on {model.name}: they "
                "can be met by drawing once, at the start, whether to stay in some states or leave "
                "them for good; make that draw an action of a first state"
            )
        value, rules, values = best
        probability = np.zeros((len(rules), len(model.states), len(model.actions)))
        for stage, rule in enumerate(rules):
            probability[stage, model.table(stage).state, model.table(stage).action] = rule
        policy = RandomisedPolicy(model, problem.criterion, probability)
        at_start = value, self.upper
        return problem.solution("lp", policy, StateBounds(values, values), at_start=at_start)

    def _price(self, reward_share: float, prices: Floats) -> tuple[float, bool]:
        """Add the best policy at these prices. Gives a bound on any mix's value less its priced
        excess, and whether the policy is new."""
        problem, began = self.problem, self.problem.clock.elapsed()
        terms = [
            (reward_share, self.rewards),
            *zip(-prices / self.units, self.costs, strict=True),
        ]
        rewards = [
            np.sum([share * amounts[stage % len(amounts)] for share, amounts in terms], axis=0)
            for stage in range(max(len(amounts) for _, amounts in terms))
        ]
        model = with_rewards(problem.model, rewards, reward_share)
        found = self.unconstrained(
            Problem(model, problem.criterion, None, PRICING_TOLERANCE, clock=problem.clock)
        )
        assert isinstance(found.policy, StatePolicy)
        is_new = self._add(occupancy_of(problem, found.policy.choice))
        self._pricing_seconds = problem.clock.elapsed() - began
        return found.upper + float(prices @ self.limits), is_new

    def _add(self, policy: Occupancy) -> bool:
        value = policy.total(self.rewards) + policy.final_reward
        excess = np.array([policy.total(costs) for costs in self.costs]) / self.units - self.limits
        known, new = np.vstack([self.values, self.excess]), np.append(value, excess)[:, None]
        if np.isclose(known, new, rtol=1e-13, atol=0).all(axis=0).any():
            return False
        self.policies.append(policy)
        self.values, self.excess = np.append(self.values, value), np.c_[self.excess, excess]
        return True

    def _best(self, allowance: Floats) -> Mix:
        """Solved again if the value turns out far smaller than the scale that was assumed."""
        mix, scale, excess = self.mix, math.inf, self.excess - allowance[:, None]
        while (size := self._size(mix)) < scale / 100:
            scale = size
            mix = self._solved(best_mix(self.values, excess, scale, self.problem.clock), mix)
        return mix

    def _solved(self, mix: Mix | None, otherwise: Mix | None = None) -> Mix:
        if self.problem.clock.expired() and mix is None:
            raise OutOfTime
        return mix or otherwise or self.mix

    def _size(self, mix: Mix) -> float:
        used = np.abs(self.values[: len(mix.weights)])
        return max(float(used @ mix.weights), self.problem.typical_reward)

    def _excess(self, mix: Mix) -> Floats:
        return self.excess[:, : len(mix.weights)] @ mix.weights

    def _value(self) -> float:
        return float(self.values[: len(self.mix.weights)] @ self.mix.weights)

    def _report(self) -> bool:
        """Whether to stop. Half the tolerance is kept for turning the mix into one policy."""
        problem, value = self.problem, self._value()
        if not problem.criterion.average:  # where no single policy need earn as much as the mix
            problem.report(value, max(value, self.upper))
        met = self.upper - value <= problem.accepted_gap(value, self.upper) / 2
        return met or problem.clock.expired()

    def _candidates(self) -> Iterator[list[Floats]]:
        """Rules for the mix. Under average reward the first may fall apart into closed classes
        that it enters in the wrong proportions; the last is the best that needs no mixing."""
        yield rules_of(self.problem, self.policies, self.mix.weights)
        if not self.problem.criterion.average:
            return
        with suppress(OutOfTime):
            yield self._joined_up()
        feasible = (self.excess <= SLACK).all(axis=0)
        if feasible.any():
            best = np.argmax(np.where(feasible, self.values, -np.inf))
            yield rules_of(self.problem, self.policies, np.eye(len(self.values))[best])

    def _joined_up(self) -> list[Floats]:
        """The mix, wandering between its closed classes as often as the tolerance can pay for."""
        problem, mix = self.problem, self.mix
        counts = mixed_counts(problem, self.policies, mix.weights)[0]
        change = wandering_counts(problem, counts) - counts
        extra = np.array([change @ costs[0] for costs in self.costs]) / self.units
        price = abs(change @ self.rewards[0]) + mix.prices @ np.abs(extra)
        budget = problem.accepted_gap(self._value(), self.upper) / 4
        share = 0.01 if price <= 100 * budget else max(budget / price, 1e-14)
        weights = self._best(-share * extra / (1 - share)).weights
        return rules_of(problem, self.policies, weights, share)

    def _keeps_to_limits(self, rules: list[Floats]) -> bool:
        problem, model = self.problem, self.problem.model
        if not problem.criterion.average:
            return True  # the rule has the very occupancy of the mix

        def earned(amounts: list[Floats]) -> float:
            return float(model.start @ rule_values(problem, rules, amounts, model.final_reward)[0])

        excess = np.array([earned(costs) for costs in self.costs]) / self.units - self.limits
        return bool((excess <= SLACK).all())

    def _infeasible(self) -> ModelError:
        name, spent = self.problem.model.name, (self._excess(self.mix) + self.limits) * self.units
        if len(self.constraints) == 1:
            return ModelError(
                f"the constraint on {name} is infeasible: no policy brings "
                f"{name_of(self.constraints[0])} below {spent[0]:.10g}, "
                f"and the limit is {self.constraints[0].limit:.10g}"
            )
        misses = (
            f"{name_of(limit)} (constraint {self.problem.constraints.index(limit) + 1}) "
            f"at {cost:.10g} against a limit of {limit.limit:.10g}"
            for limit, cost, price in zip(self.constraints, spent, self.mix.prices, strict=True)
            if price > 0
        )
        return ModelError(
            f"the constraints on {name} are infeasible: the nearest policy has "
            + ", and ".join(misses)
        )


def _unit(limit: float, costs: list[Floats]) -> float:
    """The limit, unless it is nothing beside the smallest cost."""
    smallest = min(float(np.abs(cost[cost != 0]).min(initial=math.inf)) for cost in costs)
    if smallest == math.inf:
        return abs(limit) or 1.0
    return abs(limit) if abs(limit) > 1e-14 * smallest else smallest
