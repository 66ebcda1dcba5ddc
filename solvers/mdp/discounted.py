"""Discounted reward. The methods differ only in how they evaluate the policy between backups.

Whatever the values v, the optimum and the greedy policy's value both lie between
Tv + discount / (1 - discount) * (the least, and the most, of Tv - v) (MacQueen 1966).
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.solvers.chains.chain import Chain
from beliefkit.solvers.clock import Clock, OutOfTime
from beliefkit.solvers.mdp.bellman import Bellman, Choices, Residual, span_of_change
from beliefkit.solvers.mdp.improvement import advantages, look_ahead
from beliefkit.solvers.mdp.incumbent import Incumbent
from beliefkit.solvers.mdp.unichain import SMALL_MODEL, unichain_policy_iteration
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

Evaluation: TypeAlias = Callable[[Bellman, Residual, Clock], Floats]
"""After a backup: an estimate of the greedy policy's values, to be backed up next."""

MOST_RESTARTS = 12
POLICY_SWEEPS = 20  # in modified policy iteration
FAST_MIXING = 0.8  # each sweep shrinks the span of the change by this factor, or more
FAST_ROUNDS = 20  # of sweeps, before linear solves take over however fast the chain mixes
SWEEP_REDUCTION = 1 / 8  # of the span of the change, in each of those rounds
FIRST_REDUCTION, TIGHTENING, FINEST_REDUCTION = 0.42, 0.7, 1e-10  # of a linear solve's residual


@solver("value-iteration", "mdp", ["discounted"])
def value_iteration(problem: Problem) -> Solution:
    incumbent = _iterate(problem, lambda bellman, residual, clock: residual.backed_up)
    return incumbent.solution("value-iteration")


@solver("modified-policy-iteration", "mdp", ["discounted"])
def modified_policy_iteration(problem: Problem) -> Solution:
    return _iterate(problem, _evaluate_by_sweeps).solution("modified-policy-iteration")


@solver("policy-iteration", "mdp", ["discounted"])
def policy_iteration(problem: Problem) -> Solution:
    return policy_iteration_from(problem, None, "policy-iteration")


def policy_iteration_from(problem: Problem, pairs: Indices | None, method: str) -> Solution:
    """Start from the policy `pairs`, or else from the one with the best immediate rewards."""
    values = None
    if pairs is not None:
        with suppress(OutOfTime):
            choices = Choices.of(problem.model.table())
            values = _policy_values(choices, pairs, problem.criterion.discount, problem.clock)
    return _iterate(problem, _evaluate_exactly, values).solution(method)


def adaptive(problem: Problem) -> Solution:
    """Modified policy iteration with whichever evaluation is quickest for the model."""
    states = len(problem.model.states)
    if states > SMALL_MODEL:
        return _iterate(problem, AdaptiveEvaluation()).solution("modified-policy-iteration")
    choices, values = Choices.of(problem.model.table()), np.empty(states)
    pairs, discount = choices.first_pair[:-1].copy(), float(problem.criterion.discount)
    unichain_policy_iteration(choices, problem.typical_reward, pairs, values, discount)
    return _iterate(problem, _evaluate_exactly, values).solution("modified-policy-iteration")


def _iterate(problem: Problem, evaluate: Evaluation, values: Floats | None = None) -> Incumbent:
    incumbent = Incumbent(problem)
    bellman = Bellman(Choices.of(problem.model.table()), problem.criterion.discount)
    with suppress(OutOfTime):
        for bounds in macqueen_bounds(bellman, evaluate, problem.clock, values):
            incumbent.offer(bounds.pairs, bounds.lower(), bounds.upper())
            if incumbent.is_final:
                break
    return incumbent


class MacQueenBounds(NamedTuple):
    """The optimum lies between `values + below` and `values + above`. `pairs` earn the former."""

    pairs: Indices  # [state]
    values: Floats  # [state]
    below: float
    above: float

    def lower(self) -> Floats:
        return self.values + self.below

    def upper(self) -> Floats:
        return self.values + self.above


def macqueen_bounds(
    bellman: Bellman, evaluate: Evaluation, clock: Clock, values: Floats | None = None
) -> Iterator[MacQueenBounds]:
    """Back up and evaluate in turn, from `values` or 0, and give true bounds after each backup.

    The bounds allow for rounding. Once that is all that is left, the values move into the rewards
    and the iteration restarts on the small remainder, whose rounding is as much smaller.
    """
    discount, states = bellman.discount, len(bellman.greedy.pair)
    values = np.zeros(states) if values is None else values
    base: Floats | None = None  # what has moved into the rewards
    for _ in range(MOST_RESTARTS):
        while True:
            residual = bellman.residual(values)
            backed_up, least, rounding = residual.backed_up, residual.least, residual.rounding
            yield MacQueenBounds(
                bellman.greedy.pair,
                backed_up if base is None else base + backed_up,
                below=(discount * least - rounding) / (1 - discount),
                above=(discount * residual.most + rounding) / (1 - discount),
            )
            if residual.span <= 8 * rounding:
                break
            values = evaluate(bellman, residual, clock)
            del residual  # so that the old values are freed before the next backup
        if abs(least) > 16 * rounding:
            backed_up = backed_up + discount * least / (1 - discount)
        bellman = bellman.variant(advantages(bellman.choices, backed_up, discount), discount)
        base, values = backed_up if base is None else base + backed_up, np.zeros(states)


def _evaluate_by_sweeps(bellman: Bellman, residual: Residual, clock: Clock) -> Floats:
    values = residual.backed_up
    for _ in range(POLICY_SWEEPS):
        clock.check()
        values = bellman.follow(values)
    return values


def _evaluate_exactly(bellman: Bellman, residual: Residual, clock: Clock) -> Floats:
    return _policy_values(bellman.choices, bellman.greedy.pair, bellman.discount, clock)


def _policy_values(choices: Choices, pairs: Indices, discount: float, clock: Clock) -> Floats:
    return Chain(choices.transition, pairs, clock).discounted(discount).solve(choices.reward[pairs])


class AdaptiveEvaluation:
    """Plain sweeps while the chain mixes fast; then ever finer linear solves, and looking ahead."""

    def __init__(self) -> None:
        self.is_banded = False  # whether the last policy's equations were
        self._fast_rounds, self._reduction = FAST_ROUNDS, FIRST_REDUCTION
        self._span_to_beat = np.inf

    def __call__(self, bellman: Bellman, residual: Residual, clock: Clock) -> Floats:
        if self._fast_rounds:
            values, is_fast = sweep_while_fast(bellman, residual, clock)
            self._fast_rounds = self._fast_rounds - 1 if is_fast else 0
            return values
        values = self._solve_roughly(bellman, residual, clock)
        # Looking ahead raises values unevenly, which can hide all but one of the switches that
        # policy iteration would make. So after a round without headway, it sits one out.
        has_stalled, self._span_to_beat = residual.span > self._span_to_beat, np.inf
        is_costly = self.is_banded and bellman.shared is not None  # beside a backup and a solve
        if not has_stalled and not is_costly:
            pairs = bellman.greedy.pair.copy()
            look_ahead(bellman.choices, values, bellman.discount, 0.0, pairs, clock)
            self._span_to_beat = 0.9 * residual.span
        return values

    def _solve_roughly(self, bellman: Bellman, residual: Residual, clock: Clock) -> Floats:
        """v + (I - discount * P)⁻¹ (Tv - v), to a tighter tolerance each time."""
        chain = Chain(bellman.choices.transition, bellman.greedy.pair, clock)
        # A good policy moves to states of higher value.
        equations = chain.discounted(bellman.discount, rank=residual.backed_up)
        if self.is_banded:
            equations.look_for_band()
        step = equations.estimate(residual.change(), self._reduction)
        self.is_banded = equations.is_banded
        self._reduction = max(TIGHTENING * self._reduction, FINEST_REDUCTION)
        return residual.values + step


def sweep_while_fast(bellman: Bellman, residual: Residual, clock: Clock) -> tuple[Floats, bool]:
    """Follow the policy until the span of the change has shrunk enough, or shrinks too slowly.

    Also says whether it shrank enough.
    """
    values, allowed = residual.backed_up, residual.span / FAST_MIXING**2
    while True:
        clock.check()
        previous = values
        values = bellman.follow(previous)
        span, allowed = span_of_change(values, previous), allowed * FAST_MIXING
        if span <= SWEEP_REDUCTION * residual.span or span > allowed:
            return values, span <= allowed
