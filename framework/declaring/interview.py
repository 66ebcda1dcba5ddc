"""Asking a model's methods about states, and writing the answers down as a table.

The user's methods should be the whole cost. So one flat loop appends their answers to lists, and
conversion and checks happen in bulk.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.framework.declaring.distributions import require_plain
from beliefkit.framework.declaring.spaces import Numbering, Outside
from beliefkit.framework.declaring.splicing import in_column_order
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import END, show
from beliefkit.framework.table import Table, is_dust, normalise, require_finite

BATCH = 2048  # entries held as Python objects at a time: few enough to stay in the CPU's cache
NO_ACTION: Any = object()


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
    noun: str = "transition"  # or "observation", made on entering the state

    def place(self, state: Any, action: Any = NO_ACTION) -> str:
        role = "next state" if self.noun == "observation" else "state"
        doing = "" if action is NO_ACTION else f", action {show(action)}"
        return f"{role} {show(state)}{doing}{self.when}"


def blame(error: Exception, model: str, place: str) -> NoReturn:
    """Say where one of the user's methods failed, and keep their traceback."""
    # An error that arose in our own frame, and not below it, is about what the method returned.
    if isinstance(error, ModelError) or not (error.__traceback__ and error.__traceback__.tb_next):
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
            place = next(i for i, item in enumerate(self.pending) if not self._fits(item))
            item = self.pending[place]
            fault = "too large" if isinstance(item, Real) else f"{show(item)}, not a number"
            raise ModelError(f"{self.name(self.count + place)} is {fault}") from None
        self.count += len(self.pending)
        self.pending.clear()

    def array(self) -> Any:
        self.pack()
        return np.frombuffer(self._packed, self.code)

    def _fits(self, item: Any) -> bool:
        try:
            struct.pack(self.code, item)
        except (struct.error, OverflowError):
            return False
        return True


class _Certainty(dict[type, bool]):
    """Whether an outcome of each type is a plain value."""

    def __missing__(self, kind: type) -> bool:
        if certain := not issubclass(kind, Mapping):
            require_plain(kind)
        return self.setdefault(kind, certain)


class Interview:
    """Builds the rows of `states`, in order. That list may grow as `outcomes` numbers new ones."""

    def __init__(self, step: Step, states: list[Any], outcomes: Numbering) -> None:
        self.step, self.states, self.outcomes = step, states, outcomes
        self.done = 0
        self.ended: list[Any] = []  # the terminal states
        self._certain = _Certainty()
        self._open = bytearray()  # [state, action]: whether it is allowed, if any can be barred
        self._first, self._column = Numbers("i"), Numbers("i")
        self._first.pending.append(0)
        self._reward = Numbers("d", lambda pair: self._name("reward", pair))
        self._weight = Numbers("d", lambda entry: self._name_entry("probability", entry))
        self._extra = Numbers("d", lambda entry: self._name_entry("transition reward", entry))

    def advance(self, stop: int | None = None) -> None:
        """Ask about the states before `stop`; or from the first, until no new one turns up."""
        step, actions, certain, is_open = self.step, self.step.actions, self._certain, self._open
        terminal, allowed, outcome_of = step.terminal, step.allowed, step.outcome
        reward, transition_reward = step.reward, step.transition_reward
        positions, labels, add = self.outcomes.positions, self.outcomes.labels, self.outcomes.add
        first, columns, weights = self._first.pending, self._column.pending, self._weight.pending
        rewards, extras, packed = self._reward.pending, self._extra.pending, self._weight.count
        for state in self.states if stop is None else self.states[self.done : stop]:
            action = NO_ACTION
            try:
                if terminal is not None and terminal(state):
                    self._rest(state)
                    continue
                for action in actions:
                    if allowed is not None:
                        if not allowed(state, action):
                            is_open.append(False)
                            continue
                        is_open.append(True)
                    outcome = outcome_of(state, action)
                    if type(outcome) is not dict and certain[type(outcome)]:
                        try:
                            columns.append(positions[outcome])
                        except KeyError:
                            columns.append(add(outcome))
                        weights.append(1.0)
                    else:
                        for label, probability in outcome.items():
                            if probability:  # what cannot happen need not be in the space
                                try:
                                    columns.append(positions[label])
                                except KeyError:
                                    columns.append(add(label))
                                weights.append(probability)
                    if transition_reward is not None:
                        for column in columns[len(extras) :]:
                            extras.append(transition_reward(state, action, labels[column]))
                    first.append(packed + len(weights))
                    if reward is not None:
                        rewards.append(reward(state, action))
            except Outside as fault:
                place = step.place(state, action)
                raise ModelError(
                    f"{step.model}: the {step.noun} for {place} gives {fault}"
                ) from None
            except Exception as error:
                blame(error, step.model, step.place(state, action))
            if len(weights) > BATCH:
                packed = self._pack()
        self.done = len(self.states) if stop is None else stop

    def table(self) -> Table:
        self._pack()
        first_pair, action = self._pairs()
        reward = np.zeros(len(action)) if self.step.reward is None else self._reward.array()
        require_finite(reward, self._reward.name)
        extra = None
        if self.step.transition_reward is not None:
            extra = self._rows(require_finite(self._extra.array(), self._extra.name)).weight
        rows = normalise(
            self._rows(self._weight.array()),
            lambda pair: self._name(self.step.noun, pair),
            lambda column: show(self.outcomes.labels[column]),
        )
        if extra is None:
            return Table(first_pair, action, reward, rows)
        realised = np.repeat(reward, np.diff(rows.first)) + extra
        reward = require_finite(reward + rows.sums(rows.weight * extra), self._reward.name)
        return Table(first_pair, action, reward, rows, realised_reward=realised)

    def _pairs(self) -> tuple[Indices, Indices]:
        """Where each state's pairs start, and the action of each pair."""
        width = len(self.step.actions)
        if self.step.allowed is None:
            first_pair = np.arange(0, self.done * width + 1, width, dtype=np.int32)
            return first_pair, np.tile(np.arange(width, dtype=np.int32), self.done)
        allowed = np.frombuffer(self._open, bool).reshape(-1, width)
        if not (counts := allowed.sum(axis=1)).all():
            place = self.step.place(self.states[counts.argmin()])
            raise ModelError(f"{self.step.model}: no action is allowed in {place}")
        return starts(counts), (np.flatnonzero(allowed) % width).astype(np.int32)

    def _rows(self, values: Floats) -> Rows:
        """One value for each outcome, leaving out those that rounding took just below zero."""
        first, column, weight = self._first.array(), self._column.array(), self._weight.array()
        if weight.min(initial=0) < 0:
            return in_column_order(Rows(first, column, values).keep(~is_dust(weight)))
        asked_twice = self.step.transition_reward is not None
        return in_column_order(Rows(first, column.copy() if asked_twice else column, values))

    def _rest(self, state: Any) -> None:
        """The rows of a terminal state."""
        step, count = self.step, len(self.step.actions)
        self.ended.append(state)
        label = END if step.noun == "observation" else state
        entries = self._weight.count + len(self._weight.pending)
        self._first.pending += range(entries + 1, entries + count + 1)
        self._column.pending += [self.outcomes.positions[label]] * count
        self._weight.pending += [1.0] * count
        if step.allowed is not None:
            self._open.extend([True] * count)
        if step.reward is not None:
            self._reward.pending += [0.0] * count
        if step.transition_reward is not None:
            self._extra.pending += [0.0] * count

    def _pack(self) -> int:
        for numbers in (self._first, self._column, self._weight, self._reward, self._extra):
            numbers.pack()
        return self._weight.count

    def _name(self, what: str, pair: int) -> str:
        step = self.step
        cell = pair if step.allowed is None else np.flatnonzero(bytearray(self._open))[pair]
        state, action = divmod(cell, len(step.actions))
        return (
            f"{step.model}: the {what} for {step.place(self.states[state], step.actions[action])}"
        )

    def _name_entry(self, what: str, entry: int) -> str:
        pair = int(np.searchsorted(self._first.array(), entry, side="right")) - 1
        label = self.outcomes.labels[self._column.array()[entry]]
        return f"{self._name(what, pair)}, outcome {show(label)}"
