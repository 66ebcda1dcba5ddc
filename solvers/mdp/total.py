"""Total reward, until the process comes to rest: where it can go on for ever for nothing.

This is a stochastic shortest path problem (Bertsekas and Tsitsiklis 1991). Policy iteration starts
from a proper policy: one that surely comes to rest. Strict improvement keeps it proper, unless it
finds a cycle that pays, which proves the problem unbounded.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices
from beliefkit.framework.tabular.table import Table
from beliefkit.solvers.chains.chain import Chain
from beliefkit.solvers.clock import Clock, OutOfTime
from beliefkit.solvers.mdp import unbounded
from beliefkit.solvers.mdp.bellman import TIE, Choices, require_representable
from beliefkit.solvers.mdp.improvement import advantages, gauss_seidel, improve, look_ahead
from beliefkit.solvers.mdp.incumbent import Incumbent
from beliefkit.solvers.mdp.structure import any_pair, first_pairs, surely_reaching, sustainable
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

Sweeps: TypeAlias = Callable[[Choices, Floats, float, float, Indices, Clock], None]
"""Improves a policy further before it is evaluated, as `look_ahead` does."""

MOST_SWEEPS = 1000


class Resting(NamedTuple):
    """Where the process can come to rest, and how to get there."""

    free: Flags  # [pair]: it may be taken for ever
    can_rest: Flags  # [state]: free pairs can go on for ever from here
    safe: Flags  # [pair]: after it, some policy surely comes to rest
    dead_end: Flags  # [state]: it has no safe pair
    pairs: Indices  # [state]: a proper policy, which rests wherever it can

    @classmethod
    def of(cls, table: Table, free: Flags) -> "Resting":
        resting = sustainable(table, free)
        can_rest = any_pair(table, resting)
        onward, safe = surely_reaching(table, can_rest)
        pairs = np.where(can_rest, first_pairs(table, resting), onward)
        return cls(free, can_rest, safe, ~any_pair(table, safe), pairs)


@solver("value-iteration", "mdp", ["total"])
def value_iteration(problem: Problem) -> Solution:
    return PolicyIteration(problem, _sweep_until_steady).solve("value-iteration")


@solver("modified-policy-iteration", "mdp", ["total"])
def modified_policy_iteration(problem: Problem) -> Solution:
    return PolicyIteration(problem, look_ahead).solve("modified-policy-iteration")


@solver("policy-iteration", "mdp", ["total"])
def policy_iteration(problem: Problem) -> Solution:
    return PolicyIteration(problem).solve("policy-iteration")


def _sweep_until_steady(
    choices: Choices, values: Floats, discount: float, margin: float, pairs: Indices, clock: Clock
) -> None:
    for _ in range(MOST_SWEEPS):
        before = values.copy()
        gauss_seidel(choices, values, discount, margin, pairs)
        if clock.expired() or (values - before <= 1e-9 * np.abs(values)).all():
            return


class PolicyIteration:
    """Unless `resting` says otherwise, a pair is free if its reward is 0."""

    def __init__(
        self, problem: Problem, sweeps: Sweeps | None = None, resting: Resting | None = None
    ) -> None:
        table = problem.model.table()
        self.resting = resting or Resting.of(table, table.reward == 0)
        self._problem, self._table, self._sweeps = problem, table, sweeps
        safe_reward = np.where(self.resting.safe, table.reward, -np.inf)
        self._choices = Choices.of(table)._replace(reward=safe_reward)
        self._margin = TIE * problem.typical_reward
        self._incumbent = Incumbent(problem)
        self._incumbent.pairs = self.resting.pairs

    def solve(self, method: str, guess: Indices | None = None) -> Solution:
        """`guess` is a policy to start from, wherever it is proper."""
        with suppress(OutOfTime):
            pairs = unbounded.check_dead_ends(
                self._problem, self.resting.dead_end, self.resting.pairs
            )
            if guess is not None:
                guess = np.where(self.resting.safe[guess], guess, pairs)
                pairs = np.where(np.isfinite(self._evaluate(guess)[1]), guess, pairs)
            self._iterate(pairs)
        return self._incumbent.solution(method)

    def _iterate(self, pairs: Indices) -> None:
        chain, values = self._evaluate(pairs)
        require_representable(np.abs(values).max())
        while True:
            advantage = advantages(self._choices, values, 1.0)
            if chain.is_precise:
                self._offer(pairs, values, self._upper_bound(values, advantage))
                if self._incumbent.is_final:
                    return
            better = self._improve(chain, pairs, values, advantage)
            if np.array_equal(better, pairs):
                break
            chain, raised = self._evaluate_keeping_proper(better, pairs, values)
            if (raised - values <= 8 * TIE * np.abs(values) + 8 * self._margin).all():
                break
            pairs, values = better, raised
        chain.require_precise_total()
        unbounded.check_oscillation(self._problem, values, advantage)
        self._offer(pairs, values, values)

    def _improve(self, chain: Chain, pairs: Indices, values: Floats, advantage: Floats) -> Indices:
        if (should_rest := self.resting.can_rest & (values < -self._margin)).any():
            return np.where(should_rest, self.resting.pairs, pairs)
        better, clock = pairs.copy(), self._problem.clock
        if not improve(self._choices, values, self._margin, better, 1.0):
            # Large values hide small advantages, which add up over a long run.
            errors = chain.transient.collect(np.where(self.resting.dead_end, 0.0, advantage[pairs]))
            improve(self._choices._replace(reward=advantage), errors, self._margin, better, 1.0)
        elif self._sweeps:
            self._sweeps(self._choices, values.copy(), 1.0, self._margin, better, clock)
        return better

    def _evaluate(self, pairs: Indices) -> tuple[Chain, Floats]:
        """Dead ends count as 0 here, to keep the values finite. No safe pair leads to one."""
        chain = Chain(self._table.transition, pairs, self._problem.clock)
        return chain, chain.total(np.where(self.resting.dead_end, 0.0, self._table.reward[pairs]))

    def _evaluate_keeping_proper(
        self, pairs: Indices, old_pairs: Indices, old_values: Floats
    ) -> tuple[Chain, Floats]:
        """Undo, in place, any switches between equals by which rounding has closed a cycle."""
        while True:
            chain, values = self._evaluate(pairs)
            unbounded.check_cycles(self._problem, chain, values)
            not_free = chain.closed_class[~self.resting.free[pairs]]
            is_wrong = np.isin(chain.closed_class, not_free) | (old_values > 0)
            undone = chain.recurrent & (pairs != old_pairs) & is_wrong
            if not undone.any():
                return chain, values
            pairs[undone] = old_pairs[undone]

    def _upper_bound(self, values: Floats, advantage: Floats) -> Floats | float:
        """If no reward is positive, values shrunk until no pair has an advantage are a bound."""
        reward = self._choices.reward
        if reward.max() > 0:
            return np.inf
        gaining = advantage > 0
        if not reward[gaining].all() or values[self.resting.can_rest].any():
            return 0.0
        return values / (1 + float((advantage[gaining] / -reward[gaining]).max(initial=0.0)))

    def _offer(self, pairs: Indices, lower: Floats, upper: Floats | float) -> None:
        dead_end = self.resting.dead_end
        self._incumbent.offer(
            pairs, np.where(dead_end, -np.inf, lower), np.where(dead_end, -np.inf, upper)
        )
