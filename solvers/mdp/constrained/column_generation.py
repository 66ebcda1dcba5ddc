"""The linear programme over occupancies, by column generation (Dantzig and Wolfe 1960).

Every occupancy is a mix of those of deterministic policies (Altman 1999). The master programme
mixes the policies found so far and prices the constraints. Solving the MDP with its costs charged
at those prices gives both the next policy and an upper bound.
"""

import math
from contextlib import suppress

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.errors import ModelError
from beliefkit.solvers.bounds import StateBounds
from beliefkit.solvers.clock import OutOfTime
from beliefkit.solvers.mdp.constrained.limits import infeasibility_error, limits_of
from beliefkit.solvers.mdp.constrained.master import Mix, best_mix, least_excess
from beliefkit.solvers.mdp.constrained.mixing import MarkovRule, draw_once
from beliefkit.solvers.mdp.constrained.occupancy import Occupancy
from beliefkit.solvers.mdp.constrained.pricing import Lagrangian
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import Solver
from beliefkit.solvers.solution import AnyPolicy, Solution

SLACK = 1e-9  # the share of a limit by which rounding may pass it


def solve_constrained(problem: Problem, unconstrained: Solver) -> Solution:
    try:
        columns = ColumnGeneration(problem, unconstrained)
        columns.find_feasible()
    except OutOfTime:
        raise ModelError(
            f"time ran out before any policy for {problem.model.name} met the constraints; "
            "raise time_limit"
        ) from None
    with suppress(OutOfTime):
        columns.optimise()
    return columns.solution()


class ColumnGeneration:
    """The policies found so far, and the best mix of them."""

    def __init__(self, problem: Problem, unconstrained: Solver) -> None:
        self._problem, self._limits = problem, limits_of(problem.constraints, problem.model)
        self._lagrangian = Lagrangian(problem, self._limits, unconstrained)
        self._rewards = [table.reward for table in problem.model.tables]
        self._policies: list[Occupancy] = []
        self._values = np.empty(0)  # [policy]
        self._excess = np.empty((len(self._limits), 0))  # [constraint, policy]
        self._mix = Mix(np.ones(1), np.zeros(len(self._limits)))  # of the first few policies
        best, self._upper = self._lagrangian.maximise(self._mix.prices)
        self._add(best)

    def find_feasible(self) -> None:
        """Phase one: minimise the worst excess, whatever the rewards."""
        clock = self._problem.clock
        while self._mixed(self._excess).max(initial=0.0) > SLACK / 4:
            self._mix = least_excess(self._excess, clock) or self._mix
            if (worst := self._mixed(self._excess).max()) <= SLACK / 4:
                return
            policy, bound = self._lagrangian.maximise(self._mix.prices, reward_weight=0.0)
            if not self._add(policy) or -bound > worst * (1 - 1e-6):
                clock.check()
                excess, prices = self._mixed(self._excess), self._mix.prices
                raise infeasibility_error(self._problem.model, self._limits, excess, prices)

    def optimise(self) -> None:
        """Phase two: maximise the value within the limits."""
        while not self._report():
            self._solve_master()
            # Evaluating the final mix takes about as long as one more policy.
            if self._report() or self._problem.clock.remaining() < 2 * self._lagrangian.seconds:
                return
            policy, bound = self._lagrangian.maximise(self._mix.prices)
            self._upper = min(self._upper, bound)
            if not self._add(policy):
                return

    def solution(self) -> Solution:
        """A Markov policy if it is as good as the mix; otherwise the mix itself."""
        problem, (used,) = self._problem, self._mix.weights.nonzero()
        policies, weights = [self._policies[i] for i in used], self._mix.weights[used]
        rule = MarkovRule(problem, policies, weights)
        policy: AnyPolicy = rule.policy()
        values = rule.values(self._rewards)
        if problem.criterion.kind in ("average", "total") and not self._is_as_good(rule, values):
            policy, values = draw_once(problem, policies, weights)
        at_start = self._at_start(values), self._upper
        return problem.solution("lp", policy, StateBounds(values, values), at_start=at_start)

    def _add(self, policy: Occupancy) -> bool:
        """Says whether the policy's value or costs are new."""
        value = policy.total(self._rewards) + policy.final_reward
        excess = np.array([policy.total(limit.costs) - limit.limit for limit in self._limits])
        known, new = np.vstack([self._values, self._excess]), np.append(value, excess)
        if np.isclose(known.T, new, rtol=1e-13, atol=0).all(axis=1).any():
            return False
        self._policies.append(policy)
        self._values = np.append(self._values, value)
        self._excess = np.column_stack([self._excess, excess])
        return True

    def _solve_master(self) -> None:
        """Solved again if the value turns out far smaller than the scale that was assumed."""
        problem, scale = self._problem, math.inf
        tolerated = np.maximum(self._mixed(self._excess), 0.0)  # what phase one left
        excess = self._excess - tolerated[:, None]
        while True:
            size = max(float(self._mixed(np.abs(self._values))), problem.typical_reward)
            if size >= scale / 100:
                return
            scale = size
            self._mix = best_mix(self._values, excess, scale, problem.clock) or self._mix

    def _report(self) -> bool:
        """Says whether to stop. Half the tolerance is kept for turning the mix into one policy."""
        problem, value = self._problem, float(self._mixed(self._values))
        problem.report(value, max(value, self._upper))
        met = self._upper - value <= problem.accepted_gap(value, self._upper) / 2
        return met or problem.clock.expired()

    def _is_as_good(self, rule: MarkovRule, values: Floats) -> bool:
        mixed = float(self._mixed(self._values))
        least = mixed - self._problem.accepted_gap(mixed, self._upper) / 2
        return self._at_start(values) >= least and all(
            self._at_start(rule.values(limit.costs)) <= limit.limit + SLACK
            for limit in self._limits
        )

    def _mixed(self, amounts: Floats) -> Floats:
        """The mean of `amounts[..., policy]` under the mix."""
        return amounts[..., : len(self._mix.weights)] @ self._mix.weights

    def _at_start(self, values: Floats) -> float:
        return StateBounds(values, values).at(self._problem.model.start, 0)[0]
