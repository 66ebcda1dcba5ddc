"""Average reward, for any chain structure.

Whatever the bias h, every state's optimal gain, and the greedy policy's, lies between the least and
the most of Th - h (Odoni 1969). Those bounds meet only if all states have one gain, so each method
hands what it cannot finish to multichain policy iteration.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.solvers.clock import OutOfTime
from beliefkit.solvers.mdp.bellman import Bellman, Choices, Residual
from beliefkit.solvers.mdp.discounted import (
    FAST_ROUNDS,
    POLICY_SWEEPS,
    AdaptiveEvaluation,
    macqueen_bounds,
    sweep_while_fast,
)
from beliefkit.solvers.mdp.improvement import advantages
from beliefkit.solvers.mdp.incumbent import Incumbent
from beliefkit.solvers.mdp.multichain import multichain_policy_iteration
from beliefkit.solvers.mdp.structure import first_pairs
from beliefkit.solvers.mdp.unichain import SMALL_MODEL, unichain_policy_iteration
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver
from beliefkit.solvers.solution import Solution

FirstPhase: TypeAlias = Callable[[Bellman, Incumbent], Indices]
"""Offers bounds to the incumbent, and gives a policy to go on from unless they are final."""

DAMPING = 0.75  # a step below 1 makes every chain aperiodic, and leaves the gain alone
PATIENCE = 200  # sweeps in which the gap must halve
FIRST_LEAK, LAST_LEAK = 1e-3, 5e-8  # 1 - discount


@solver("value-iteration", "mdp", ["average"])
def value_iteration(problem: Problem) -> Solution:
    return _solve(problem, "value-iteration", partial(_relative_value_iteration, policy_sweeps=0))


@solver("modified-policy-iteration", "mdp", ["average"])
def modified_policy_iteration(problem: Problem) -> Solution:
    first_phase = partial(_relative_value_iteration, policy_sweeps=POLICY_SWEEPS)
    return _solve(problem, "modified-policy-iteration", first_phase)


@solver("policy-iteration", "mdp", ["average"])
def policy_iteration(problem: Problem) -> Solution:
    return policy_iteration_from(problem, None, "policy-iteration")


def policy_iteration_from(problem: Problem, pairs: Indices | None, method: str) -> Solution:
    """Start from the policy `pairs`, or else from the one with the best immediate rewards."""

    def first_policy(bellman: Bellman, incumbent: Incumbent) -> Indices:
        _offer_odoni_bounds(bellman, incumbent, np.zeros(len(problem.model.states)))
        return bellman.greedy.pair if pairs is None else pairs

    return _solve(problem, method, first_policy)


def adaptive(problem: Problem) -> Solution:
    """Whichever way is quickest for the model."""
    if len(problem.model.states) <= SMALL_MODEL:
        return _solve(problem, "modified-policy-iteration", _assume_unichain)
    return _solve(problem, "modified-policy-iteration", _assume_fast_mixing, looks_ahead=True)


def _solve(
    problem: Problem, method: str, first_phase: FirstPhase, *, looks_ahead: bool = False
) -> Solution:
    choices, incumbent = Choices.of(problem.model.table()), Incumbent(problem)
    with suppress(OutOfTime):
        pairs = first_phase(Bellman(choices, 1.0), incumbent)
        if not incumbent.is_final:
            multichain_policy_iteration(choices, pairs, incumbent, looks_ahead=looks_ahead)
    return incumbent.solution(method)


def _offer_odoni_bounds(bellman: Bellman, incumbent: Incumbent, bias: Floats) -> Residual:
    residual = bellman.residual(bias)
    lower = np.full(len(bias), residual.least - residual.rounding)
    incumbent.offer(bellman.greedy.pair, lower, residual.most + residual.rounding, bias)
    return residual


def _relative_value_iteration(
    bellman: Bellman, incumbent: Incumbent, policy_sweeps: int
) -> Indices:
    """Goes on for as long as it makes headway."""
    bias, span_to_beat, sweeps_left = np.zeros(len(incumbent.pairs)), np.inf, PATIENCE
    while sweeps_left > 0:
        residual = _offer_odoni_bounds(bellman, incumbent, bias)
        if incumbent.is_final:
            break
        bias = bias + DAMPING * (residual.change() - residual.most)
        for _ in range(policy_sweeps):
            incumbent.problem.clock.check()
            bias += DAMPING * (bellman.follow(bias) - bias - residual.most)
        sweeps_left -= 1 + policy_sweeps
        if residual.span < span_to_beat:
            span_to_beat, sweeps_left = residual.span / 2, PATIENCE
    return bellman.greedy.pair


def _assume_unichain(bellman: Bellman, incumbent: Incumbent) -> Indices:
    problem, table = incumbent.problem, incumbent.problem.model.table()
    pairs, bias = first_pairs(table, table.reward), np.empty(len(incumbent.pairs))
    gain = unichain_policy_iteration(bellman.choices, problem.typical_reward, pairs, bias, 1.0)
    has_worked = np.isfinite(gain) and np.abs(bias).max() < 1e300
    _offer_odoni_bounds(bellman, incumbent, bias if has_worked else np.zeros(len(bias)))
    return bellman.greedy.pair if has_worked else pairs


def _assume_fast_mixing(bellman: Bellman, incumbent: Incumbent) -> Indices:
    """Undamped sweeps; and a vanishing discount if those turn out to be slow."""
    bias = np.zeros(len(incumbent.pairs))
    for _ in range(FAST_ROUNDS):
        residual = _offer_odoni_bounds(bellman, incumbent, bias)
        if incumbent.is_final:
            return bellman.greedy.pair
        bias, is_fast = sweep_while_fast(bellman, residual, incumbent.problem.clock)
        if not is_fast:
            break
    return _vanishing_discount(bellman, incumbent)


def _vanishing_discount(bellman: Bellman, incumbent: Incumbent) -> Indices:
    """Poor policies can stay among transient states almost for ever. A discount cuts that short.

    Each round solves roughly, with discount 1 - leak, for what the bias still lacks, w. That leaves
    Th - h = gain + leak * w. The leak falls tenfold whenever the span of Th - h has not.
    """
    clock, typical = incumbent.problem.clock, incumbent.problem.typical_reward
    reward, bias = bellman.choices.reward, np.zeros(len(incumbent.pairs))
    span, leak = np.inf, FIRST_LEAK
    while True:
        evaluate = AdaptiveEvaluation()
        for bounds in macqueen_bounds(bellman.variant(reward, 1 - leak), evaluate, clock):
            accepted = min(0.1 * np.ptp(bounds.values), 1e-3 * typical / leak)
            if bounds.above - bounds.below < accepted or clock.expired():
                break
        bias = bias + (1 - leak) * (bounds.values - bounds.values.max())
        residual = _offer_odoni_bounds(bellman, incumbent, bias)
        if residual.span >= span / 10:
            leak /= 10
        span = residual.span
        # On a band, exact evaluations cost no more than these, and finish sooner.
        if incumbent.is_final or leak <= LAST_LEAK or (evaluate.is_banded and span < typical):
            return bounds.pairs
        reward = advantages(bellman.choices, bias, 1.0) - residual.most
