"""Average reward, for any chain structure.

Whatever the values h, every state's optimal gain, and the greedy policy's, lies between the least
and the most of Th - h (Odoni 1969). Those bounds meet only if all states have one gain, so what
sweeps cannot finish goes to Howard's multichain policy iteration (Puterman 1994, section 9.2).
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.chain import Chain
from beliefkit.solvers.chains.timing import OutOfTime
from beliefkit.solvers.mdp.bellman import TIE, Bellman, Choices
from beliefkit.solvers.mdp.discounted import (
    FAST_ROUNDS,
    POLICY_SWEEPS,
    SMALL,
    Adaptive,
    brackets,
    sweep_while_fast,
)
from beliefkit.solvers.mdp.improvement import advantages, improve, look_ahead
from beliefkit.solvers.mdp.incumbent import Incumbent
from beliefkit.solvers.mdp.structure import end_components, first_pairs
from beliefkit.solvers.mdp.unichain import unichain_policy_iteration
from beliefkit.solvers.problem import Problem

DAMPING = 0.75  # a step below 1 makes every chain aperiodic, and leaves the gain alone
PATIENCE = 200  # sweeps in which the gap must halve
SAME_GAIN = 1e-13  # relative
MOST_RESTARTS = 3
FIRST_LEAK, LAST_LEAK = 1e-3, 5e-8  # 1 - discount


def solve_average(problem: Problem, begin: Callable[["Search"], bool]) -> Incumbent:
    """`begin` either finishes the job, and says so, or leaves a policy to improve."""
    search = Search(problem)
    with suppress(OutOfTime):
        if not begin(search):
            search.iterate_policies()
    return search.incumbent


class Search:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.table, self.clock = problem, problem.model.table(), problem.clock
        self.incumbent = Incumbent(problem)
        self.bellman = Bellman(Choices.of(self.table), 1.0)
        self.pairs, self.looks_ahead = self.bellman.pairs, False

    def from_policy(self, pairs: Indices | None = None) -> bool:
        done = self._bracket(np.zeros(len(self.pairs)))[1]
        self.pairs = self.pairs if pairs is None else pairs
        return done

    def by_sweeps(self, policy_sweeps: int = POLICY_SWEEPS) -> bool:
        """Relative value iteration, for as long as it makes headway."""
        values, mark, patience = np.zeros(len(self.pairs)), np.inf, PATIENCE
        while patience > 0:
            change, done = self._bracket(values)
            if done:
                return True
            values = values + DAMPING * (change - change.max())
            for _ in range(policy_sweeps):
                if not self.clock.expired():
                    values += DAMPING * (self.bellman.follow(values) - values - change.max())
            span, patience = np.ptp(change), patience - 1 - policy_sweeps
            if span < mark:
                mark, patience = span / 2, PATIENCE
        return False

    def adaptively(self) -> bool:
        values = np.zeros(len(self.pairs))
        if len(values) <= SMALL:
            pairs, unit = first_pairs(self.table, self.table.reward), self.problem.typical_reward
            gain = unichain_policy_iteration(self.bellman.choices, unit, pairs, values)
            if np.isfinite(gain) and np.abs(values).max() < 1e300:
                return self._bracket(values)[1]
            return self.from_policy(pairs)
        self.looks_ahead = True
        for _ in range(FAST_ROUNDS):
            change, done = self._bracket(values)
            if done:
                return True
            span = float(np.ptp(change))
            values, fast = sweep_while_fast(self.bellman, values + change, span, self.clock)
            if not fast:
                break
        return self._by_slight_discount()

    def _by_slight_discount(self) -> bool:
        """Poor policies can linger for aeons among transient states. A discount cuts that short.

        Each round solves for what the bias still lacks, w, and leaves Th - h = leak * w.
        """
        bias, gain, span, leak = np.zeros(len(self.pairs)), 0.0, np.inf, FIRST_LEAK
        typical = self.problem.typical_reward
        while leak > LAST_LEAK:
            bellman, advance = self.bellman.with_discount(1 - leak), Adaptive()
            if span < np.inf:
                bellman.change_rewards(advantages(bellman.choices, bias, 1.0) - gain)
            for lower, upper in brackets(bellman, np.zeros(len(bias)), advance, self.clock):
                enough = min(0.1 * np.ptp(lower), 1e-3 * typical / leak)
                if upper[0] - lower[0] < enough or self.clock.expired():
                    break
            bias = bias + (1 - leak) * (lower - lower.max())
            change, done = self._bracket(bias)
            if done:
                return True
            gain, span, before = float(change.max()), np.ptp(change), span
            if advance.banded and span < typical:
                break  # exact evaluations cost no more, and finish sooner
            leak /= 1 if span < before / 10 else 10
        self.pairs = bellman.pairs
        return False

    def _bracket(self, values: Floats) -> tuple[Floats, bool]:
        """Offer Odoni's bounds. Gives Th - h, and whether to stop."""
        backed_up = self.bellman.backup(values)
        change, rounding = backed_up - values, self.bellman.rounding(values, backed_up)
        lower, upper = np.full(len(values), change.min() - rounding), change.max() + rounding
        return change, self.incumbent.offer(self.bellman.pairs, lower, upper, values)

    def iterate_policies(self) -> None:
        """As with a discount, the bias moves into the rewards once rounding is all that is left."""
        choices, pairs = self.bellman.choices, self.pairs.copy()
        base, margin = np.zeros(len(pairs)), TIE * self.problem.typical_reward
        for _ in range(MOST_RESTARTS):
            seen = set()
            while (key := hash(pairs.tobytes())) not in seen:
                seen.add(key)
                chain = Chain(choices.transition, pairs, self.clock)
                gain, bias = chain.gain_and_bias(choices.reward[pairs])
                lift = _gain_lifts(choices, gain, pairs, self.problem.typical_reward)
                if not np.isfinite(bias).all():
                    bias = np.zeros(len(pairs))
                net = choices._replace(reward=choices.reward - gain[self.table.state])
                net.reward[lift < 0] = -np.inf
                if self._offer(chain, pairs, gain, advantages(net, bias, 1.0), lift, base + bias):
                    return
                if lift.max() > 0:
                    self._raise_gain(pairs, gain, lift)
                elif improve(net, bias, margin, pairs) and self.looks_ahead and len(seen) % 3 == 1:
                    # Not every round: on a long chain it can undo switches that were right.
                    look_ahead(net, bias.copy(), 1.0, margin, pairs, self.clock)
            choices, base = choices._replace(reward=advantages(choices, bias, 1.0)), base + bias
            margin *= 1e-3

    def _offer(
        self,
        chain: Chain,
        pairs: Indices,
        gain: Floats,
        surplus: Floats,
        lift: Floats,
        bias: Floats,
    ) -> bool:
        """In the long run a policy earns `gain` plus its average `surplus`, if no pair lifts it."""
        rounding = 4 * TIE * np.abs(gain)
        lower = gain + min(0.0, (surplus[pairs] + rounding)[chain.recurrent].min())
        if lift.max() > 0:
            return self.incumbent.offer(pairs, lower, np.inf, bias)
        surplus = surplus - rounding[self.table.state]
        if np.abs(bias).max() > 1e12 * self.problem.typical_reward:
            surplus = surplus[self._recurring]  # rounding has swamped the others
        return self.incumbent.offer(pairs, lower, gain + max(0.0, surplus.max()), bias)

    def _raise_gain(self, pairs: Indices, gain: Floats, lift: Floats) -> None:
        best = first_pairs(self.table, lift)
        np.copyto(pairs, best, where=lift[best] > 0)
        if self.looks_ahead:
            unpaid = self.bellman.choices._replace(reward=np.zeros(len(lift)))
            margin = 10 * SAME_GAIN * max(np.abs(gain).max(), self.problem.typical_reward)
            look_ahead(unpaid, gain.copy(), 1.0, margin, pairs, self.clock)

    @cached_property
    def _recurring(self) -> Flags:
        return end_components(self.table, np.ones(len(self.table.reward), bool))[1]


def _gain_lifts(choices: Choices, gain: Floats, pairs: Indices, typical: float) -> Floats:
    """[pair]: how much it raises the expected gain; zero where that may be rounding."""
    lift = np.zeros(len(choices.reward))
    if gain.min() < gain.max():
        _fill_lifts(choices, gain, typical, lift)
        lift[pairs] = 0.0
    return lift


@kernel(_nrt=False)
def _fill_lifts(choices: Choices, gain: Floats, typical: float, lift: Floats) -> None:
    first, column, weight = choices.transition
    for state in range(len(gain)):
        for pair in range(choices.first_pair[state], choices.first_pair[state + 1]):
            total = doubt = 0.0
            for entry in range(first[pair], first[pair + 1]):
                other = gain[column[entry]]
                rounding = SAME_GAIN * (abs(other) + abs(gain[state])) + TIE * typical
                if abs(other - gain[state]) > rounding:
                    total += weight[entry] * (other - gain[state])
                    doubt += weight[entry] * rounding
            lift[pair] = total if abs(total) > doubt else 0.0
