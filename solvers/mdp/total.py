"""Total reward, until the process comes to rest where it can go on for nothing.

Policy iteration starts from a policy that surely comes to rest. Strict improvement keeps it so,
unless it finds a cycle that pays, which proves the problem unbounded.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeAlias

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import listing
from beliefkit.solvers.chains.chain import ZERO_GAIN, Chain
from beliefkit.solvers.chains.graphs import distances
from beliefkit.solvers.chains.timing import OutOfTime
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.average import Search, solve_average
from beliefkit.solvers.mdp.bellman import TIE, Choices, require_representable
from beliefkit.solvers.mdp.improvement import advantages, improve, sweep
from beliefkit.solvers.mdp.incumbent import Incumbent
from beliefkit.solvers.mdp.rewards import with_rewards
from beliefkit.solvers.mdp.structure import (
    any_pair,
    end_components,
    first_pairs,
    lasting,
    surely_reaching,
)
from beliefkit.solvers.problem import Problem

LookAhead: TypeAlias = Callable[[Choices, Floats, float, float, Indices, Clock], None]

MOST_SWEEPS = 1000
ADVICE = "give a horizon or a discount, or, for an MDP, ask for average reward"


def solve_total(
    problem: Problem,
    look_ahead: LookAhead | None = None,
    guess: Callable[[Flags, Flags], Indices | None] | None = None,
) -> Incumbent:
    """`guess` suggests a first policy, given the safe pairs and the states that can rest."""
    ending = Ending(problem)
    with suppress(OutOfTime):
        ending.check_doomed()
        if guess and (pairs := guess(ending.safe, ending.can_rest)) is not None:
            ending.adopt(pairs)
        ending.iterate_policies(look_ahead)
    return ending.incumbent


def settle(
    choices: Choices, values: Floats, discount: float, margin: float, pairs: Indices, clock: Clock
) -> None:
    """Gauss-Seidel value iteration, until the values all but stop."""
    for _ in range(MOST_SWEEPS):
        before = values.copy()
        sweep(choices, values, discount, margin, pairs)
        if clock.expired() or (values - before <= 1e-9 * np.abs(values)).all():
            return


class Ending:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.table = problem, problem.model.table()
        table, self.incumbent = self.table, Incumbent(problem)
        resting = lasting(table, table.reward == 0)
        self.can_rest, self.rest = any_pair(table, resting), first_pairs(table, resting)
        onward, self.safe = surely_reaching(table, self.can_rest)
        self.doomed = ~any_pair(table, self.safe)  # no policy surely comes to rest from these
        self.pairs = self.incumbent.pairs = np.where(self.can_rest, self.rest, onward)
        self.choices = Choices.of(table)._replace(reward=np.where(self.safe, table.reward, -np.inf))
        self.margin = TIE * problem.typical_reward

    def check_doomed(self) -> None:
        """A state that cannot come to rest is worth -inf, which is fine if it can be avoided."""
        if not self.doomed.any():
            return
        if self.table.reward.max() > 0:
            best = self._best_average(self.table.reward)
            chain = self._chain(best.pairs)
            totals = chain.total(self.table.reward[best.pairs])
            self._refuse_paying_cycles(chain, totals)
            if (swinging := self.doomed & np.isnan(totals)).any():
                self._refuse("has no limit: the rewards never stop", swinging)
            self.pairs[self.doomed] = best.pairs[self.doomed]
        if self.problem.model.start[self.doomed].any():
            self._refuse("is unbounded below: no policy is sure to stop losing", self.doomed)

    def adopt(self, pairs: Indices) -> None:
        """Follow a suggestion wherever it safely comes to rest."""
        pairs = np.where(self.safe[pairs], pairs, self.pairs)
        ends = np.isfinite(self._chain(pairs).total(self._reward(pairs)))
        self.pairs = np.where(ends, pairs, self.pairs)

    def iterate_policies(self, look_ahead: LookAhead | None) -> None:
        pairs, chain = self.pairs, self._chain(self.pairs)
        values = chain.total(self._reward(pairs))
        require_representable(values)
        while True:
            surplus = advantages(self.choices, values, 1.0)
            if chain.is_precise and self._offer(pairs, values, self._ceiling(values, surplus)):
                return
            better = self._improved(chain, pairs, values, surplus, look_ahead)
            if np.array_equal(better, pairs):
                break
            chain, raised = self._evaluate(better, pairs, values)
            if (raised - values <= 8 * TIE * np.abs(values) + 8 * self.margin).all():
                break
            pairs, values = better, raised
        chain.require_precise_total()
        self._refuse_swinging(values, surplus)
        self._offer(pairs, values, values)

    def _improved(
        self,
        chain: Chain,
        pairs: Indices,
        values: Floats,
        surplus: Floats,
        look_ahead: LookAhead | None,
    ) -> Indices:
        if (restless := self.can_rest & (values < -self.margin)).any():
            return np.where(restless, self.rest, pairs)
        better = pairs.copy()
        if not improve(self.choices, values, self.margin, better):
            # Large values hide small advantages, which add up over a long run.
            hidden = chain.transient.extend(
                np.zeros(len(pairs)), np.where(self.doomed, 0.0, surplus[pairs])
            )
            improve(self.choices._replace(reward=surplus), hidden, self.margin, better)
        elif look_ahead:
            look_ahead(self.choices, values.copy(), 1.0, self.margin, better, self.problem.clock)
        return better

    def _evaluate(self, pairs: Indices, old: Indices, values: Floats) -> tuple[Chain, Floats]:
        """Undo, in place, switches between equals that rounding let close a cycle."""
        while True:
            chain = self._chain(pairs)
            totals = chain.total(self._reward(pairs))
            self._refuse_paying_cycles(chain, totals)
            stuck = chain.recurrent & (pairs != old) & ((totals != 0) | (values > 0))
            if not stuck.any():
                return chain, totals
            pairs[stuck] = old[stuck]

    def _ceiling(self, values: Floats, surplus: Floats) -> Floats | float:
        """With costs only, values scaled until no pair has a surplus bound the optimum."""
        reward = self.choices.reward
        if reward.max() > 0:
            return np.inf
        gaining = surplus > 0
        if not reward[gaining].all() or values[self.can_rest].any():
            return 0.0
        return values / (1 + float((surplus[gaining] / -reward[gaining]).max(initial=0.0)))

    def _offer(self, pairs: Indices, lower: Floats, upper: Floats | float) -> bool:
        lower, upper = np.where(self.doomed, -np.inf, lower), np.where(self.doomed, -np.inf, upper)
        return self.incumbent.offer(pairs, lower, upper)

    def _refuse_swinging(self, values: Floats, surplus: Floats) -> None:
        """After n steps that give nothing away, the total is v(first state) - v(nth state).

        So where such steps can go on for ever among negative values, never ending does better.
        """
        reward, size = self.table.reward, np.abs(values)[self.table.state]
        level = (
            surplus
            >= -ZERO_GAIN * np.minimum(size + np.abs(reward), 1e3 * np.abs(reward)) - self.margin
        )
        if not (level & (reward > 0)).any() or values.min() >= 0:
            return
        _, endless = end_components(self.table, level)
        if (endless & (reward > 0)).any():
            best = self._best_average(np.where(endless, -values[self.table.state], -size.max()))
            if (swinging := best.lower > 1e-9 * self.problem.typical_reward).any():
                recurrent = self._chain(best.pairs).recurrent
                self._refuse(
                    "has no limit: the best policy swings up and down", swinging & recurrent
                )

    def _refuse_paying_cycles(self, chain: Chain, totals: Floats) -> None:
        if (paying := chain.recurrent & (totals == np.inf)).any():
            leading = ~paying & (distances(chain.moves, paying) < np.inf)
            entries = f" (reached from {self._names(leading)})" if leading.any() else ""
            self._refuse("is unbounded: a policy can earn for ever", paying, entries)

    def _refuse(self, reason: str, states: Flags, detail: str = "") -> NoReturn:
        raise ModelError(
            f"the total reward of {self.problem.model.name} {reason} in "
            f"{self._names(states)}{detail}; {ADVICE}"
        )

    def _names(self, states: Flags) -> str:
        labels = [self.problem.model.states[state] for state in np.flatnonzero(states)]
        return f"state{'s' * (len(labels) > 1)} {listing(labels)}"

    def _best_average(self, reward: Floats) -> Incumbent:
        model = with_rewards(self.problem.model, [reward])
        average = Problem(model, Criterion(average=True), 0.0, clock=self.problem.clock)
        best = solve_average(average, Search.from_policy)
        if self.problem.clock.expired():
            raise OutOfTime
        return best

    def _chain(self, pairs: Indices) -> Chain:
        return Chain(self.table.transition, pairs, self.problem.clock)

    def _reward(self, pairs: Indices) -> Floats:
        return np.where(self.doomed, 0.0, self.table.reward[pairs])
