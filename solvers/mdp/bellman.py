"""The Bellman backup: v'(s) = max over a of r(s, a) + discount * P(s, a) · v."""

import copy
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import in_parallel, kernel, thread_count
from beliefkit.framework.table import Table
from beliefkit.solvers.mdp.prefetch import prefetch_rows
from beliefkit.solvers.mdp.shortcuts import UNHELD, UNSHARED, Held, Shared, shortcuts_for

EPSILON = 2.0**-52
TIE = 16 * EPSILON  # two sums that differ by this share of their terms count as equal
ENTRIES_FOR_A_THREAD = 200_000


class Choices(NamedTuple):
    """The part of a `Table` that kernels read."""

    first_pair: Indices  # [state + 1]
    action: Indices  # [pair]
    reward: Floats  # [pair]; -inf bars a pair
    transition: Rows  # [pair, next state]

    @classmethod
    def of(cls, table: Table) -> "Choices":
        return cls(table.first_pair, table.action, table.reward, table.transition)


class Memory(NamedTuple):
    """What one backup leaves for the next."""

    pairs: Indices  # [state]: the best pair
    lead: Floats  # [state]: it beats every other by at least this
    shared: Shared
    held: Held


class Bellman:
    """Repeated backups over one table, which skip work that cannot change the result.

    Identical rows are multiplied once. A state's other actions are left out for as long as the
    values have moved too little for any to catch up (Hastings and van Nunen 1977).
    """

    def __init__(self, choices: Choices, discount: float, *, once: bool = False) -> None:
        self.choices, self.discount = choices, float(discount)
        first_pair, transition = choices.first_pair, choices.transition
        states, entries = len(first_pair) - 1, len(transition.column)
        shortcuts = (UNSHARED, UNHELD) if once else shortcuts_for(first_pair, transition)
        self.memory = Memory(first_pair[:-1].copy(), np.zeros(states), *shortcuts)
        self._previous = np.zeros(states)
        self._threads = min(thread_count(), 1 + entries // ENTRIES_FOR_A_THREAD)

    @property
    def pairs(self) -> Indices:
        """[state]: the pair that the last backup chose."""
        return self.memory.pairs

    def backup(self, values: Floats) -> Floats:
        result = np.empty(len(values))
        self.backup_into(result, np.empty(len(values), np.int32), values, 0.0)
        return result

    def backup_into(self, out: Floats, choice: Indices, values: Floats, typical: float) -> None:
        """Write the new values, and the first best action of each state.

        Where values of both signs may cancel, ties are judged at the scale of `typical` too.
        """
        shift, floor = movement(values, self._previous, typical)
        discount, (_, rows, expected) = self.discount, self.memory.shared
        if shift == 0 and not values.any():
            discount = 0.0  # so that no row is read
        elif len(rows):
            in_parallel(
                lambda part: multiply(self.choices.transition, rows[part], values, expected[part]),
                self._parts(len(rows)),
            )
        self._run(self.memory, (values, discount, shift, floor), out, choice)

    def follow(self, values: Floats) -> Floats:
        """A backup that keeps to the last one's pairs."""
        settled = self.memory._replace(lead=np.ones(len(values)), shared=UNSHARED)
        result, choice = np.empty(len(values)), np.empty(len(values), np.int32)
        self._run(settled, (values, self.discount, 0.0, 0.0), result, choice)
        return result

    def with_discount(self, discount: float) -> "Bellman":
        """Backups over the same rows, to be made in turn with these."""
        other = copy.copy(self)
        other.memory = Memory(
            self.pairs.copy(), np.zeros(len(self.pairs)), self.memory.shared, UNHELD
        )
        other.discount, other._previous = discount, self._previous.copy()
        return other

    def change_rewards(self, reward: Floats) -> None:
        self.choices = self.choices._replace(reward=reward)
        self.memory.lead[:], self.memory.held.pair[:] = 0, -1

    def rounding(self, before: Floats, after: Floats) -> float:
        """The most that rounding and the rule for ties can have moved a backed-up value."""
        return self._precision * float(np.abs(before).max() + np.abs(after).max())

    @cached_property
    def _precision(self) -> float:
        first = self.choices.transition.first
        return 4 * TIE + EPSILON * int((first[1:] - first[:-1]).max())

    def _run(
        self,
        memory: Memory,
        given: tuple[Floats, float, float, float],
        out: Floats,
        choice: Indices,
    ) -> None:
        in_parallel(
            lambda part: back_up(self.choices, memory, *given, part.start, part.stop, out, choice),
            self._parts(len(out)),
        )

    def _parts(self, count: int) -> list[slice]:
        cuts = [count * part // self._threads for part in range(self._threads + 1)]
        return [slice(*ends) for ends in pairwise(cuts)]


# Unsigned indices spare numba's test for a negative one, which doubles the cost of these loops.
@kernel(inline="always")
def row_product(rows: Rows, row: int, values: Floats) -> float:
    total = 0.0
    for entry in range(np.uint64(rows.first[row]), np.uint64(rows.first[np.uint32(row + 1)])):
        total += rows.weight[entry] * values[np.uint32(rows.column[entry])]
    return total


@kernel(fastmath={"contract"})
def q_values(transition: Rows, reward: Floats, values: Floats, discount: float) -> Floats:
    """[row]: reward + discount * transition · values."""
    result = np.empty(len(reward))
    for row in range(len(reward)):
        result[row] = reward[row] + discount * row_product(transition, row, values)
    return result


@kernel(fastmath={"contract"}, _nrt=False)
def multiply(rows: Rows, chosen: Indices, values: Floats, out: Floats) -> None:
    for place in range(len(chosen)):
        prefetch_rows(rows, chosen, place)
        out[place] = row_product(rows, chosen[place], values)


@kernel(fastmath={"contract", "nnan", "nsz"}, _nrt=False)
def back_up(
    choices: Choices,
    memory: Memory,
    values: Floats,
    discount: float,
    shift: float,
    floor: float,
    begin: int,
    end: int,
    out: Floats,
    choice: Indices,
) -> None:
    """Back up a range of states, given `shift` and `floor` from `movement`."""
    first_pair, action, reward, transition = choices
    pairs, lead, shared, held = memory
    for place in range(begin, end):
        state = np.uint64(place)
        lead[state] -= shift
        settled = lead[state] > 0
        if settled and len(held.pair):
            if held.pair[state] != pairs[state]:
                _hold(choices, pairs[state], place, held)
            out[state] = held.reward[state] + discount * row_product(
                held.rows, np.uint32(place), values
            )
            choice[state] = held.action[state]
            continue
        chosen = np.uint32(pairs[state] if settled else first_pair[state])
        stop = np.uint32(chosen + 1 if settled else first_pair[np.uint64(place + 1)])
        best = second = bar = -np.inf
        for pair in range(chosen, stop):
            future = 0.0
            if len(shared.row):
                future = discount * shared.expected[np.uint32(shared.row[pair])]
            elif discount > 0:
                future = discount * row_product(transition, pair, values)
            value = reward[pair] + future
            rounding = TIE * (abs(reward[pair]) + abs(future) + floor)
            # Arithmetic in place of a branch, which would be mispredicted half the time.
            chosen = np.uint32(chosen + (pair - chosen) * np.uint32(value - rounding > bar))
            second = max(second, min(best, value))
            best, bar = max(best, value), max(bar, value + rounding)
        if not settled:
            lead[state] = best - second - 2 * (bar - best)
        out[state], pairs[state], choice[state] = best, chosen, action[chosen]


@kernel(_nrt=False, forceinline=True)
def _hold(choices: Choices, pair: int, state: int, held: Held) -> None:
    first, column, weight = choices.transition
    held.pair[state], held.action[state] = pair, choices.action[pair]
    held.reward[state] = choices.reward[pair]
    for slot in range(held.rows.first[state], held.rows.first[state + 1]):
        entry = first[pair] + slot - held.rows.first[state]
        held.rows.weight[slot] = 0.0
        if entry < first[pair + 1]:
            held.rows.column[slot], held.rows.weight[slot] = column[entry], weight[entry]


@kernel(fastmath={"nnan", "nsz", "reassoc"}, _nrt=False)
def movement(values: Floats, previous: Floats, typical: float) -> tuple[float, float]:
    """How far any action can have gained on another since `previous`, which is then updated,
    and the size of the terms that may cancel in an expectation."""
    least, most, lowest, highest = np.inf, -np.inf, 0.0, 0.0
    for state in range(len(values)):
        value = values[state]
        least, most = min(least, value - previous[state]), max(most, value - previous[state])
        lowest, highest = min(lowest, value), max(highest, value)
        previous[state] = value
    return most - least + 4 * TIE * (highest - lowest), min(highest, -lowest, typical)
