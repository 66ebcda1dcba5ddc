"""The Bellman backup: v'(s) = max over a of r(s, a) + discount * P(s, a) · v."""

import copy
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import in_parallel, kernel, thread_count
from beliefkit.framework.table import Table
from beliefkit.solvers.chains.products import multiply, prefetch_rows, row_product
from beliefkit.solvers.mdp.shortcuts import Held, Shared, shortcuts_for

EPSILON = 2.0**-52
TIE = 16 * EPSILON  # two sums that differ by this share of their size count as equal
ENTRIES_FOR_A_THREAD = 200_000


class Choices(NamedTuple):
    """The part of a `Table` that kernels read."""

    first_pair: Indices  # [state + 1]
    action: Indices  # [pair]
    reward: Floats  # [pair]
    transition: Rows  # [pair, next state]

    @classmethod
    def of(cls, table: Table) -> "Choices":
        return cls(table.first_pair, table.action, table.reward, table.transition)


class Step(NamedTuple):
    """What one backup reads and writes, besides the table."""

    values: Floats  # [state]
    discount: float
    margin: float  # a later action must be better by this, on top of rounding
    shift: float  # how far any action can have gained on another since the last backup
    pairs: Indices  # [state]: the first best pair
    lead: Floats  # [state]: it beats every other by at least this
    out: Floats  # [state]: its value
    choice: Indices  # [state]: its action


class Bellman:
    """Repeated backups over one table, which skip work that cannot change the result.

    Identical rows are multiplied once. A state's other actions are left out for as long as the
    values have moved too little for any to catch up (Hastings and van Nunen 1977).
    """

    _previous: Floats

    def __init__(self, choices: Choices, discount: float, *, once: bool = False) -> None:
        self.choices = choices
        first_pair, transition = choices.first_pair, choices.transition
        self.shared, self._held = (None, None) if once else shortcuts_for(first_pair, transition)
        self._threads = min(thread_count(), 1 + len(transition.column) // ENTRIES_FOR_A_THREAD)
        self._begin(discount)

    def backup(self, values: Floats) -> Floats:
        result = np.empty(len(values))
        self.backup_into(result, np.empty(len(values), np.int32), values, 0.0)
        return result

    def backup_into(self, out: Floats, choice: Indices, values: Floats, margin: float) -> None:
        """Write the new values, and the first best action of each state."""
        shift = movement(values, self._previous)
        self._previous, discount = values, self.discount
        if shift == 0 and not values.any():
            discount = 0.0  # so that no row need be read
        if self.shared is not None:
            _, rows, expected = self.shared
            in_parallel(
                lambda part: multiply(self.choices.transition, rows[part], values, expected[part]),
                self._parts(len(rows) if discount else 0),
            )
        step = Step(values, discount, margin, shift, self.pairs, self._lead, out, choice)
        self._run(step, self.shared)

    def follow(self, values: Floats) -> Floats:
        """A backup that keeps to the last one's pairs."""
        out, choice = np.ones(len(values)), np.empty(len(values), np.int32)
        # Until it is written, each output stands in as its state's lead.
        self._run(Step(values, self.discount, 0.0, 0.0, self.pairs, out, out, choice), None)
        return out

    def with_discount(self, discount: float) -> "Bellman":
        """Backups over the same rows, to be made in turn with these."""
        other = copy.copy(self)
        other._held = None
        other._begin(discount)
        return other

    def change_rewards(self, reward: Floats) -> None:
        self.choices = self.choices._replace(reward=reward)
        self._lead[:] = 0
        if self._held is not None:
            self._held.pair[:] = -1

    def rounding(self, before: Floats, after: Floats) -> float:
        """The most that rounding and the rule for ties can have moved a backed-up value."""
        size = float(np.abs(before).max()) + float(np.abs(after).max())
        require_representable(size / (1 - self.discount or 1.0))
        return self._precision * size

    @cached_property
    def _precision(self) -> float:
        rows = self.choices.transition
        return 4 * TIE + EPSILON * int((rows.first[1:] - rows.first[:-1]).max())

    def _begin(self, discount: float) -> None:
        self.discount = float(discount)
        self.pairs = self.choices.first_pair[:-1].copy()  # [state]: as the last backup chose
        self._lead = np.zeros(len(self.pairs))
        self._previous = np.zeros(len(self.pairs))  # callers leave backed-up values unchanged

    def _run(self, step: Step, shared: Shared | None) -> None:
        in_parallel(
            lambda part: back_up(self.choices, step, shared, self._held, part.start, part.stop),
            self._parts(len(step.out)),
        )

    def _parts(self, count: int) -> list[slice]:
        cuts = [count * part // self._threads for part in range(self._threads + 1)]
        return [slice(*ends) for ends in pairwise(cuts)]


def require_representable(values: Floats | float) -> None:
    if not np.isfinite(values).all():
        raise ModelError(
            "the values pass 1e308, the largest float: scale the rewards down or discount them"
        )


@kernel(fastmath={"contract"})
def q_values(transition: Rows, reward: Floats, values: Floats, discount: float) -> Floats:
    """[row]: reward + discount * transition · values."""
    result = np.empty(len(reward))
    for row in range(len(reward)):
        result[row] = reward[row] + discount * row_product(transition, row, values)
    return result


@kernel(fastmath={"contract", "nnan", "nsz"}, _nrt=False)
def back_up(
    choices: Choices, step: Step, shared: Shared | None, held: Held | None, begin: int, end: int
) -> None:
    """Back up a range of states. numba compiles away whichever shortcut is None."""
    first_pair, action, reward, transition = choices
    values, discount, margin, shift, pairs, lead, out, choice = step
    for state in range(np.uint32(begin), np.uint32(end)):
        lead[state] -= shift
        settled = lead[state] > 0
        if held is not None and settled:
            if held.pair[state] != pairs[state]:
                prefetch_rows(transition, pairs, int(state))
                _hold(choices, pairs[state], state, held)
            out[state] = held.reward[state] + discount * row_product(held.rows, state, values)
            choice[state] = held.action[state]
            continue
        chosen = np.uint32(pairs[state] if settled else first_pair[state])
        stop = np.uint32(chosen + 1 if settled else first_pair[np.uint32(state + 1)])
        best = second = -np.inf
        for pair in range(chosen, stop):
            value = reward[pair]
            if shared is not None:
                value += discount * shared.expected[np.uint32(shared.row[pair])]
            elif held is None or discount > 0:
                value += discount * row_product(transition, pair, values)
            # Arithmetic in place of a branch, which would be mispredicted half the time.
            wins = np.uint32(value - TIE * abs(value) > best + margin)
            chosen = np.uint32(chosen + (pair - chosen) * wins)
            second, best = max(second, min(best, value)), max(best, value)
        if not settled:
            lead[state] = best - second - 2 * (TIE * abs(best) + margin)
        out[state], pairs[state], choice[state] = best, chosen, action[chosen]


@kernel(_nrt=False, forceinline=True)
def _hold(choices: Choices, pair: int, state: int, held: Held) -> None:
    first, column, weight = choices.transition
    held.pair[state], held.action[state] = pair, choices.action[pair]
    held.reward[state] = choices.reward[pair]
    entry, stop = np.uint64(first[pair]), np.uint64(first[pair + 1])
    for slot in range(np.uint64(held.rows.first[state]), np.uint64(held.rows.first[state + 1])):
        held.rows.weight[slot] = 0.0
        if entry < stop:
            held.rows.column[slot], held.rows.weight[slot] = column[entry], weight[entry]
        entry += np.uint64(1)


@kernel(fastmath=True, _nrt=False)
def movement(values: Floats, previous: Floats) -> float:
    """How far any action can have gained on another since `previous`."""
    least = most = values[0] - previous[0]
    largest = 0.0
    for state in range(len(values)):
        value, change = values[state], values[state] - previous[state]
        least, most = change if change < least else least, change if change > most else most
        largest = abs(value) if abs(value) > largest else largest
    return float(most - least + 8 * TIE * largest)
