"""Asking a model's methods about states, and writing the answers down as a table.

The user's methods should be the whole cost. So the loop only appends their answers to lists, and
numbering, conversion and checks happen in bulk.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Indices, Rows, owners, starts
from beliefkit.framework.declaring.distributions import probabilities_of
from beliefkit.framework.declaring.spaces import Numbering, Outside
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import END, show
from beliefkit.framework.table import Table, normalise, require_finite

BATCH = 2048  # entries held as Python objects at a time: few enough to stay in the CPU's cache


@dataclass(frozen=True)
class Step:
    """A model's methods at one stage; None where the default applies."""

    model: str
    when: str
    actions: Sequence[Any]
    outcome: Callable[[Any, Any], Any]  # of a state and an action
    terminal: Callable[[Any], bool] | None
    allowed: Callable[[Any, Any], bool] | None = None
    reward: Callable[[Any, Any], float] | None = None
    transition_reward: Callable[[Any, Any, Any], float] | None = None
    observing: bool = False  # `outcome` is the observation on entering the state

    def place(self, state: Any, *action: Any) -> str:
        parts = [f"{'next ' * self.observing}state {show(state)}"]
        return ", ".join(parts + [f"action {show(label)}" for label in action]) + self.when


def blame(error: Exception, model: str, place: str) -> NoReturn:
    """Say where one of the user's methods failed, and keep their traceback."""
    if isinstance(error, ModelError):
        raise ModelError(f"{model}, {place}: {error}") from error
    error.add_note(f"while compiling {model}, {place}")
    raise error


class Numbers:
    """A growing array. Items wait in `pending` until they are packed."""

    def __init__(self, code: str, name: Callable[[int], str] = str) -> None:
        self.code, self.name = code, name
        self.pending: list[Any] = []
        self.count = 0
        self._packed = bytearray()

    def pack(self) -> None:
        try:
            self._packed += struct.Struct(f"{len(self.pending)}{self.code}").pack(*self.pending)
        except (struct.error, OverflowError):
            place = next((i for i, x in enumerate(self.pending) if not isinstance(x, Real)), 0)
            raise ModelError(
                f"{self.name(self.count + place)} is {show(self.pending[place])}, not a number"
            ) from None
        self.count += len(self.pending)
        self.pending.clear()

    def array(self) -> Any:
        self.pack()
        return np.frombuffer(self._packed, self.code)


class Interview:
    """Builds the rows of `states`, in order. That list may grow as `outcomes` numbers new ones."""

    def __init__(self, step: Step, states: list[Any], outcomes: Numbering) -> None:
        self.step, self.states, self.outcomes = step, states, outcomes
        self.ended: list[int] = []  # the positions of the terminal states
        self._last_pairs: list[int] = []  # [state]: where its pairs end
        self._labels: list[Any] = []  # outcomes that are yet to be numbered
        self._certain: set[type] = set()  # types that are known to be plain values
        self._action, self._size, self._column = Numbers("i"), Numbers("i"), Numbers("i")
        self._weight = Numbers(
            "d", lambda entry: f"{self._entry_row(entry)} has a probability that"
        )
        self._reward = Numbers("d", lambda pair: self._name("reward", pair))

    def advance(self, stop: int | None = None) -> None:
        """Ask about the states before `stop`; or from the first, until no new one turns up."""
        step, labels, certain, last_pairs = self.step, self._labels, self._certain, self._last_pairs
        terminal, allowed, outcome_of, reward = (
            step.terminal,
            step.allowed,
            step.outcome,
            step.reward,
        )
        chosen, sizes = self._action.pending, self._size.pending
        weights, rewards = self._weight.pending, self._reward.pending
        states, actions = self.states, list(enumerate(step.actions))
        for state in states if stop is None else states[len(last_pairs) : stop]:
            number = -1
            try:
                if terminal is not None and terminal(state):
                    self._rest(state)
                else:
                    for number, action in actions:
                        if allowed is not None and not allowed(state, action):
                            continue
                        outcome = outcome_of(state, action)
                        if type(outcome) in certain:
                            labels.append(outcome)
                            weights.append(1.0)
                            sizes.append(1)
                        else:
                            if type(outcome) is not dict:
                                outcome = self._as_mapping(outcome)
                            labels += outcome
                            weights += outcome.values()
                            sizes.append(len(outcome))
                        chosen.append(number)
                        if reward is not None:
                            rewards.append(reward(state, action))
            except Exception as error:
                blame(error, step.model, step.place(state, *step.actions[number : number + 1]))
            last_pairs.append(self._action.count + len(chosen))
            if len(weights) > BATCH:
                self._pack()
            elif state is states[-1]:
                self._number()
        self._number()

    def table(self) -> Table:
        self._pack()
        first_pair = np.array([0, *self._last_pairs], np.int32)
        if not (counts := np.diff(first_pair)).all():
            place = self.step.place(self.states[counts.argmin()])
            raise ModelError(f"{self.step.model}: no action is allowed in {place}")
        action = self._action.array()
        entries = (self._weight.array(), self._column.array(), starts(self._size.array()))
        rows = normalise(
            Rows.of(sparse.csr_array(entries, shape=(len(action), max(1, len(self.outcomes))))),
            self._row,
            lambda column: show(self.outcomes.labels[column]),
        )
        reward = np.zeros(len(action)) if self.step.reward is None else self._reward.array()
        require_finite(reward, self._reward.name)
        if self.step.transition_reward is None:
            return Table(first_pair, action, reward, rows)
        extra = self._transition_rewards(self.step.transition_reward, owners(first_pair), rows)
        realised = np.repeat(reward, np.diff(rows.first)) + extra
        reward = require_finite(reward + rows.sums(rows.weight * extra), self._reward.name)
        return Table(first_pair, action, reward, rows, realised_reward=realised)

    def _as_mapping(self, outcome: Any) -> Mapping[Any, float]:
        if isinstance(outcome, Mapping):
            return probabilities_of(outcome)
        if type(outcome).__hash__ is None or isinstance(outcome, Iterator):
            raise ModelError(f"expected a distribution, a dict or a hashable value: {outcome!r}")
        self._certain.add(type(outcome))
        return {outcome: 1.0}

    def _rest(self, state: Any) -> None:
        count = len(self.step.actions)
        self.ended.append(len(self._last_pairs))
        self._labels += [END if self.step.observing else state] * count
        self._weight.pending += [1.0] * count
        self._size.pending += [1] * count
        self._action.pending += range(count)
        if self.step.reward is not None:
            self._reward.pending += [0.0] * count

    def _number(self) -> None:
        labels, columns, outcomes = self._labels, self._column.pending, self.outcomes
        done = len(columns)
        weights = self._weight.pending[done:] if done else self._weight.pending
        try:
            if all(weights):
                columns += map(outcomes.__getitem__, labels)
            else:  # what cannot happen need not be in the space, and is not explored
                columns += (outcomes[x] if p else 0 for x, p in zip(labels, weights, strict=True))
        except (Outside, TypeError) as error:
            row = self._entry_row(self._column.count + len(columns))
            fault = error if isinstance(error, Outside) else "is not hashable"
            raise ModelError(
                f"{row} gives {show(labels[len(columns) - done])}, which {fault}"
            ) from None
        labels.clear()

    def _pack(self) -> None:
        self._number()
        for numbers in (self._action, self._size, self._column, self._weight, self._reward):
            numbers.pack()

    def _transition_rewards(
        self, paid: Callable[[Any, Any, Any], float], state: Indices, rows: Rows
    ) -> Floats:
        """[entry]. Asked afterwards, so only about moves that can happen."""

        def name(entry: int) -> str:
            pair = int(np.searchsorted(rows.first, entry, side="right")) - 1
            following = show(self.outcomes.labels[rows.column[entry]])
            return f"{self._name('transition reward', pair)}, next state {following}"

        extra, ended = Numbers("d", name), set(self.ended)
        pending, action, labels = extra.pending, self._action.array(), self.outcomes.labels
        for low in range(0, len(state), BATCH):
            pairs, first = slice(low, low + BATCH), rows.first[low : low + BATCH + 1]
            following = [labels[column] for column in rows.column[first[0] : first[-1]].tolist()]
            begin, ends = 0, (first[1:] - first[0]).tolist()
            for s, a, end in zip(state[pairs].tolist(), action[pairs].tolist(), ends, strict=True):
                source, taken = self.states[s], self.step.actions[a]
                try:
                    for target in following[begin:end]:
                        pending.append(0.0 if s in ended else paid(source, taken, target))
                except Exception as error:
                    blame(error, self.step.model, self.step.place(source, taken))
                begin = end
            extra.pack()
        return require_finite(extra.array(), name)

    def _name(self, what: str, pair: int) -> str:
        state = self.states[np.searchsorted(self._last_pairs, pair, side="right")]
        action = self.step.actions[self._action.array()[pair]]
        return f"{self.step.model}: the {what} for {self.step.place(state, action)}"

    def _row(self, pair: int) -> str:
        return self._name("observation" if self.step.observing else "transition", pair)

    def _entry_row(self, entry: int) -> str:
        return self._row(int(np.searchsorted(starts(self._size.array()), entry, side="right")) - 1)
