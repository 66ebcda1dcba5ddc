"""The exact values of a Markov chain with rewards."""

from functools import cached_property

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.solvers.chains.equations import Equations, moves_among
from beliefkit.solvers.chains.graphs import closed_classes, distances
from beliefkit.solvers.chains.products import multiply
from beliefkit.solvers.clock import Clock

LONGEST_RETURN = 1e9  # steps; a reference state that takes longer to reach is replaced
# Against a long drift the chance of leaving underflows, and a trap would look like an exit.
LEAST_LEAK = 1e-200
ZERO_GAIN = 1e-12  # as a share of the average size of a reward


def chain_values(transition: Rows, reward: Floats, criterion: Criterion) -> Floats:
    """[state]: the discounted reward, the total reward, or the gain.

    A total that grows for ever is inf or -inf, and one with no limit is nan.
    """
    reward = np.ascontiguousarray(reward, np.float64)
    chain = Chain(transition, np.arange(len(reward), dtype=np.int32), Clock())
    if criterion.kind == "discounted":
        return chain.discounted(criterion.discount).solve(reward)
    if criterion.average:
        return chain.gain(reward)
    totals = chain.total(reward)
    chain.require_precise_total()
    return totals


class Chain:
    """The chain that takes row `rows[s]` of `transition` in state s."""

    def __init__(self, transition: Rows, rows: Indices, clock: Clock) -> None:
        self._transition, self._rows, self._clock = transition, rows, clock

    def discounted(self, discount: float, rank: Floats | None = None) -> Equations:
        return Equations(*self._moves(discount), self._clock, rank)

    def gain(self, reward: Floats) -> Floats:
        return self._spread(self._class_gains(reward))

    def gain_and_bias(self, reward: Floats) -> tuple[Floats, Floats]:
        """With several closed classes, the bias averages to zero in each."""
        gain = self.gain(reward)
        excess = reward - gain
        cycles = self._cycles
        bias = cycles.until_reference(excess)
        # What rounding left in the gain would otherwise pile up over each long return.
        bias -= cycles.average(excess, bias)[self.label] * cycles.steps
        if len(cycles.references) > 1:
            bias -= np.where(self.recurrent, self._class_gains(bias)[self.label], 0.0)
        return gain, self.transient.extend(bias, excess)

    def total(self, reward: Floats) -> Floats:
        values = self.transient.extend(np.zeros(len(reward)), reward)
        values[np.abs(values) * LEAST_LEAK > 1e-30 * np.abs(reward).max()] *= np.inf
        if reward[self.recurrent].any():
            gain, size = self._class_gains(reward), self._class_gains(np.abs(reward))
            for endless, limit in (
                (gain > ZERO_GAIN * size, np.inf),
                (gain < -ZERO_GAIN * size, -np.inf),
                ((np.abs(gain) <= ZERO_GAIN * size) & (size > 0), np.nan),
            ):
                reaching = distances(self.moves, self.recurrent & endless[self.label]) < np.inf
                with np.errstate(invalid="ignore"):
                    values[reaching] += limit
        return values

    def require_precise_total(self) -> None:
        if not self.is_precise:
            raise ModelError(
                "the total reward cannot be computed: the process takes some 1e14 steps or more "
                "to end, among too many states to solve exactly; give a horizon or a discount"
            )

    def frequencies(self, start: Floats) -> tuple[Floats, Floats]:
        """The long-run share of time in each state, and the visits to each transient one."""
        backward = self.moves.matrix(len(start)).T
        passing = self.transient.visits(start)
        arriving = (start + backward @ passing)[self.recurrent]
        mass = np.bincount(self.label[self.recurrent], arriving)
        share = np.zeros(len(start))
        share[self._cycles.references] = 1.0
        share += self._cycles.others.visits(backward @ share)
        weight = mass / np.bincount(self.label[self.recurrent], share[self.recurrent])
        return share * weight[self.label], passing

    @property
    def is_precise(self) -> bool:
        """Whether the totals worked out so far are exact up to rounding."""
        return not len(self.transient.states) or self.transient.equations.is_precise

    @cached_property
    def moves(self) -> Rows:
        """[state, other state]"""
        return self._moves(1.0)[0]

    @cached_property
    def label(self) -> Indices:
        """[state]: its closed class, or -1 if it is transient."""
        return closed_classes(self.moves)

    @cached_property
    def recurrent(self) -> Flags:
        return self.label >= 0

    def _moves(self, discount: float) -> tuple[Rows, Floats]:
        everywhere = np.arange(len(self._rows), dtype=np.int32)
        return moves_among(self._transition, self._rows, everywhere, float(discount))

    def _class_gains(self, reward: Floats) -> Floats:
        return self._cycles.average(reward, self._cycles.until_reference(reward))

    def _spread(self, gains: Floats) -> Floats:
        if gains.min() == gains.max():
            return np.full(len(self.label), gains[0])
        gain = self.transient.extend(gains[self.label], np.zeros(len(self.label)))
        return np.asarray(np.clip(gain, gains.min(), gains.max()))

    @cached_property
    def transient(self) -> "Passage":
        return Passage(self.moves, ~self.recurrent, self._clock)

    @cached_property
    def _cycles(self) -> "Cycles":
        """Cut at states that are visited often, since long returns lose precision."""
        count, outflow = len(self.label), self.moves.sums(self.moves.weight)
        inflow = np.bincount(self.moves.column, self.moves.weight, count)
        cycles = Cycles(self.moves, self.label, inflow / np.maximum(outflow, 1e-100), self._clock)
        if np.abs(cycles.steps).max() < LONGEST_RETURN:
            return cycles
        closed = Passage(self.moves, self.recurrent, self._clock)
        leak = 1e-12 * outflow[closed.states] + 1e-100
        visits = np.zeros(count)
        visits[closed.states] = closed.equations.transposed(leak).estimate(leak, 1e-6)
        return Cycles(self.moves, self.label, visits, self._clock)


class Passage:
    """A chain's way through a set of states, until it leaves them."""

    def __init__(self, moves: Rows, inside: Flags, clock: Clock) -> None:
        self._moves, self._clock = moves, clock
        self.states = np.flatnonzero(inside).astype(np.int32)

    @cached_property
    def equations(self) -> Equations:
        place = np.full(len(self._moves.first) - 1, -1, np.int32)
        place[self.states] = np.arange(len(self.states))
        moves, leak = moves_among(self._moves, self.states, place, 1.0)
        return Equations(moves, leak + LEAST_LEAK, self._clock)

    def extend(self, values: Floats, reward: Floats) -> Floats:
        """Overwrite `values` inside with the reward until leaving, plus the value then."""
        if len(self.states):
            values[self.states] = 0.0
            leaving = np.empty(len(self.states))
            multiply(self._moves, self.states, values, leaving)
            values[self.states] = self.equations.solve(reward[self.states] + leaving)
        return values

    def visits(self, start: Floats) -> Floats:
        """[state]: the expected visits inside."""
        visits = np.zeros(len(start))
        if len(self.states):
            visits[self.states] = self.equations.transposed().solve(start[self.states])
        return np.maximum(visits, 0.0)


class Cycles:
    """Each closed class, cut into cycles at its most popular state: its reference."""

    def __init__(self, moves: Rows, label: Indices, popularity: Floats, clock: Clock) -> None:
        self._moves = moves
        others = label >= 0
        ranked = np.flatnonzero(others)[np.argsort(popularity[others])]
        self.references = np.empty(label.max() + 1, np.int32)  # [class]
        self.references[label[ranked]] = ranked
        others[self.references] = False
        self.others = Passage(moves, others, clock)
        self.steps = self.until_reference(np.ones(len(label)))

    def until_reference(self, reward: Floats) -> Floats:
        return self.others.extend(np.zeros(len(reward)), reward)

    def average(self, reward: Floats, until_reference: Floats) -> Floats:
        """[class]: the reward of a cycle over its length."""
        paid, length = np.empty((2, len(self.references)))
        multiply(self._moves, self.references, until_reference, paid)
        multiply(self._moves, self.references, self.steps, length)
        return np.asarray((reward[self.references] + paid) / (1 + length))
