"""The Bellman backup: v'(s) = max over a of r(s, a) + discount * P(s, a) · v."""

import copy
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import in_parallel, kernel, thread_count
from beliefkit.framework.table import Table

EPSILON = 2.0**-52
TIE = 16 * EPSILON  # two sums that differ by this share of their terms count as equal
ENTRIES_FOR_A_THREAD = 200_000
ENTRIES_WORTH_SHARING = 20_000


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
    shared_row: Indices  # [pair] -> distinct row; empty unless many rows repeat
    expected: Floats  # [distinct row]: its product with the values


class Bellman:
    """Repeated backups over one table, which skip work that cannot change the result.

    Identical rows are multiplied once. A state's other actions are left out for as long as the
    values have moved too little for any to catch up (Hastings and van Nunen 1977).
    """

    def __init__(self, choices: Choices, discount: float, *, share_rows: bool = True) -> None:
        self.choices, self.discount = choices, float(discount)
        states = len(choices.first_pair) - 1
        shared_row = self._distinct = np.empty(0, np.int32)
        entries, pairs = len(choices.transition.column), len(choices.reward)
        if share_rows and entries > max(ENTRIES_WORTH_SHARING, 4 * pairs):
            shared_row, self._distinct = _distinct_rows(choices.transition, states)
        expected = np.empty(len(self._distinct))
        self.memory = Memory(choices.first_pair[:-1].copy(), np.zeros(states), shared_row, expected)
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
        choices, memory, discount = self.choices, self.memory, self.discount
        if len(self._distinct):
            in_parallel(
                lambda part: multiply(
                    choices.transition, self._distinct[part], values, memory.expected[part]
                ),
                self._parts(len(self._distinct)),
            )
        in_parallel(
            lambda part: back_up(
                choices, memory, values, discount, shift, floor, part.start, part.stop, out, choice
            ),
            self._parts(len(values)),
        )

    def follow(self, values: Floats) -> Floats:
        """A backup that keeps to the last one's pairs."""
        rows, pairs, result = self.choices.transition, self.pairs, np.empty(len(values))
        in_parallel(
            lambda part: multiply(rows, pairs[part], values, result[part]), self._parts(len(pairs))
        )
        result *= self.discount
        result += self.choices.reward.take(pairs)
        return result

    def with_discount(self, discount: float) -> "Bellman":
        """Independent backups over the same rows."""
        other = copy.copy(self)
        pairs, lead, shared_row, expected = self.memory
        other.memory = Memory(pairs.copy(), np.zeros_like(lead), shared_row, expected.copy())
        other.discount, other._previous = discount, self._previous.copy()
        return other

    def change_rewards(self, reward: Floats) -> None:
        self.choices = self.choices._replace(reward=reward)
        self.memory.lead[:] = 0

    def rounding(self, before: Floats, after: Floats) -> float:
        """The most that rounding and the rule for ties can have moved a backed-up value."""
        return self._precision * float(np.abs(before).max() + np.abs(after).max())

    @cached_property
    def _precision(self) -> float:
        first = self.choices.transition.first
        return 4 * TIE + EPSILON * int((first[1:] - first[:-1]).max())

    def _parts(self, count: int) -> list[slice]:
        cuts = [count * part // self._threads for part in range(self._threads + 1)]
        return [slice(*ends) for ends in pairwise(cuts)]


# Unsigned indices spare numba's test for a negative one, which doubles the cost of these loops.
@kernel(inline="always")
def row_product(rows: Rows, row: int, values: Floats) -> float:
    total = 0.0
    for entry in range(np.uint64(rows.first[row]), np.uint64(rows.first[row + 1])):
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
        out[place] = row_product(rows, chosen[place], values)


@kernel(fastmath={"contract"}, _nrt=False)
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
    pairs, lead, shared_row, expected = memory
    shared = len(shared_row) > 0
    for state in range(np.uint64(begin), np.uint64(end)):
        lead[state] -= shift
        settled = lead[state] > 0
        chosen = np.uint32(pairs[state] if settled else first_pair[state])
        stop = np.uint32(chosen + 1 if settled else first_pair[np.uint32(state + np.uint64(1))])
        best = second = bar = -np.inf
        for pair in range(chosen, stop):
            if shared:
                future = discount * expected[np.uint32(shared_row[pair])]
            else:
                future = discount * row_product(transition, pair, values)
            value = reward[pair] + future
            rounding = TIE * (abs(reward[pair]) + abs(future) + floor)
            second = max(second, min(best, value))
            if value - rounding > bar:
                best, bar, chosen = value, value + rounding, pair
        if not settled:
            lead[state] = best - second - 2 * (bar - best)
        out[state], pairs[state], choice[state] = best, chosen, action[chosen]


@kernel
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


@kernel
def _distinct_rows(rows: Rows, states: int) -> tuple[Indices, Indices]:
    """The distinct row of each pair and a pair for each such row; empty if few rows repeat."""
    first, column, weight = rows
    pairs = len(first) - 1
    shared_row, distinct = np.empty(pairs, np.int32), np.empty(pairs // 2 + 1, np.int32)
    slots = 1024
    while slots < 4 * states:
        slots *= 2
    latest = np.zeros(slots, np.int32)  # by hash: one more than the latest distinct row
    count = 0
    for pair in range(pairs):
        begin, length = first[pair], first[pair + 1] - first[pair]
        middle, last = begin + length // 2, begin + length - 1
        key = (column[begin] * 40503 + column[last]) * 40503 + column[middle] + length
        key += int(weight[begin] * 2.0**40) + int(weight[middle] * 2.0**41)
        slot = (key * 0x2545F4914F6CDD1D >> 32) & (slots - 1)
        row = -1
        for _ in range(4):
            if latest[slot] == 0:
                break
            twin = distinct[latest[slot] - 1]
            same = first[twin + 1] - first[twin] == length and column[first[twin]] == column[begin]
            if same:
                mine, theirs = np.uint64(begin), np.uint64(first[twin])
                for offset in range(np.uint64(length)):
                    same &= column[mine + offset] == column[theirs + offset]
                    same &= weight[mine + offset] == weight[theirs + offset]
            if same:
                row = latest[slot] - 1
                break
            slot = (slot + 1) & (slots - 1)
        if row < 0:
            if count > pairs // 2 or (count == pair and pair > pairs // 8):
                return shared_row[:0].copy(), distinct[:0].copy()
            row, distinct[count], latest[slot] = count, pair, count + 1
            count += 1
        shared_row[pair] = row
    return shared_row, distinct[:count].copy()
