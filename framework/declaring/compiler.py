"""From a model's methods to its tables.

A fault in a state that can occur is an error. Other rows are a courtesy: a state at a stage when
it cannot occur, or a guest from another candidate of a family. Where the model has no sound answer
for one of those, it gets placeholder loops and is flagged as unexplored.
"""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows
from beliefkit.framework.declaring.distributions import checked
from beliefkit.framework.declaring.interview import Interview, Numbers, Step, blame
from beliefkit.framework.declaring.spaces import Numbering, Outside
from beliefkit.framework.declaring.splicing import Piece, loops, spliced
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import END, Space, show
from beliefkit.framework.table import Table, require_finite
from beliefkit.framework.tabular import Tabular, TabularMDP, TabularPOMDP

MAX_STAGES = 100_000
MAX_PAIRS = 250_000_000  # stages with a table of their own × states × actions


@dataclass(frozen=True, eq=False)
class Source:
    """What the compiler needs of a declared model."""

    name: str
    discount: float
    staged: bool
    states: Numbering
    actions: Space
    observations: Numbering | None
    initial: Callable[[], Any]
    step: Callable[[int], Step]
    observe: Callable[[int], Step]
    terminal: Callable[[Any], bool] | None
    final_reward: Callable[[Any], float] | None


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Labels pile up and are no garbage, yet at its usual pace the collector rescans them all."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 50_000), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_rare_collections()
def compile_together(
    sources: Sequence[Source], horizon: int | None, guests: Iterable[Any] = ()
) -> list[Tabular]:
    """Over the first one's states, which grow, if they can, to wherever any of them leads."""
    states = sources[0].states
    drafts = [_Draft(source, states) for source in sources]
    staged = next((source.name for source in sources if source.staged), None)
    if staged is None:
        _require_room(sources[0], 1)
        needed = _explore(drafts, states, horizon)
    elif horizon is None:
        raise ModelError(f"{staged} depends on the stage, so it needs a horizon")
    else:
        needed = _explore_stages(drafts, states, horizon)
    states.admits = None
    own = len(states)
    states.include(
        g for g in guests if g not in states.positions and all(d.welcomes(g) for d in drafts)
    )
    space = Space(states.labels, "state")
    optional = np.arange(0 if staged else own, len(space), dtype=np.int32)
    return [draft.finish(space, needed, optional, horizon, bool(staged)) for draft in drafts]


def _require_room(source: Source, tables: int) -> None:
    if tables > MAX_STAGES:
        raise ModelError(
            f"{source.name} needs a table for each of {tables:,} stages, and the limit is "
            f"{MAX_STAGES:,}; for seasons that repeat, put the season in the state"
        )
    states, actions = len(source.states), len(source.actions)
    if tables * states * actions > MAX_PAIRS:
        stages = f" at each of {tables:,} stages" if tables > 1 else ""
        raise ModelError(
            f"{source.name} is too large: it has {states:,} states and {actions:,} actions"
            f"{stages}, and the limit is {MAX_PAIRS:,} state-action pairs in all"
        )


def _explore(drafts: list["_Draft"], states: Numbering, horizon: int | None) -> list[Indices]:
    """Fill in one table each, breadth first. Gives the states that can be entered."""
    interviews = [Interview(draft.source.step(0), states.labels, states) for draft in drafts]
    if len(drafts) == 1 and (horizon is None or states.admits is None):
        interviews[0].advance()
        done = len(states)
    else:
        done = depth = 0
        while done < len(states) and depth != horizon:
            done, depth = len(states), depth + 1
            for interview in interviews:
                interview.advance(done)
    for draft, interview in zip(drafts, interviews, strict=True):
        draft.pieces.append(Piece(np.arange(done, dtype=np.int32), interview.table()))
        draft.ended, draft.asked = interview.ended, done
    return [np.arange(len(states), dtype=np.int32)]


def _explore_stages(drafts: list["_Draft"], states: Numbering, horizon: int) -> list[Indices]:
    """Fill in the rows that can occur. Gives the states that can be entered at each stage."""
    present = np.unique([state for draft in drafts for state in draft.start]).astype(np.int32)
    entered = []
    for stage in range(horizon):
        _require_room(drafts[0].source, horizon)
        for draft in drafts:
            draft.pieces.append(draft.ask(draft.source.step(stage), states, present))
        reached = np.zeros(len(states), bool)
        for draft in drafts:
            reached[draft.pieces[-1].table.transition.column] = True
        present = np.flatnonzero(reached).astype(np.int32)
        entered.append(present)
    return entered


class _Draft:
    """One model's tables while they are being written."""

    def __init__(self, source: Source, states: Numbering) -> None:
        self.source, self.states = source, states
        self.pieces: list[Piece] = []  # [stage]: the rows that can occur
        self.asked = 0  # the states before this one are known to be terminal or not
        self.ended: list[Any] = []
        self.start = self._start()

    def welcomes(self, guest: Any) -> bool:
        with suppress(Exception):
            if self.source.terminal is not None:
                self.source.terminal(guest)
            return True
        return False

    def ask(self, step: Step, outcomes: Numbering, states: Indices) -> Piece:
        labels = self.states.labels
        interview = Interview(step, [labels[state] for state in states.tolist()], outcomes)
        interview.advance()
        return Piece(states, interview.table())

    def finish(
        self,
        space: Space,
        entered: list[Indices],
        optional: Indices,
        horizon: int | None,
        staged: bool,
    ) -> Tabular:
        source, terminal = self.source, self._terminal()
        final_reward, unpaid = self._final_rewards(terminal, entered[-1])
        emissions = self._emissions(terminal, entered)
        tables = []
        for stage, (emission, unseen) in enumerate(emissions):
            unsound = unseen | unpaid if stage == len(entered) - 1 else unseen
            table = self._table(stage, optional, terminal, unsound)
            tables.append(replace(table, emission=emission))
        start = np.zeros(len(space))
        start[list(self.start)] = list(self.start.values())
        seen = source.observations
        return (TabularMDP if seen is None else TabularPOMDP).from_tables(
            states=space,
            actions=source.actions,
            observations=Space(() if seen is None else seen.labels, "observation"),
            tables=tuple(tables),
            start=start,
            final_reward=final_reward,
            terminal=terminal,
            discount=source.discount,
            horizon=horizon,
            staged=staged,
            name=source.name,
            unpaid=staged and bool(unpaid.any()),
        )

    def _start(self) -> dict[int, float]:
        name, states = self.source.name, self.states
        try:
            return {
                states.positions[label] if label in states.positions else states.add(label): p
                for label, p in checked(self.source.initial()).items()
            }
        except Outside as fault:
            raise ModelError(f"{name}: initial() gives {fault}") from None
        except Exception as error:
            blame(error, name, "initial()")

    def _terminal(self) -> Flags:
        terminal = np.zeros(len(self.states), bool)
        terminal[[self.states.positions[state] for state in self.ended]] = True
        if (is_terminal := self.source.terminal) is not None:
            for position, state in enumerate(self.states.labels[self.asked :], self.asked):
                try:
                    terminal[position] = bool(is_terminal(state))
                except Exception as error:
                    blame(error, self.source.name, f"state {show(state)}")
        return terminal

    def _final_rewards(self, terminal: Flags, entered: Indices) -> tuple[Floats, Flags]:
        """And the states that have none to give."""
        rewards, unpaid = np.zeros(len(terminal)), np.zeros(len(terminal), bool)
        if (final_reward := self.source.final_reward) is None:
            return rewards, unpaid
        model, labels = self.source.name, self.states.labels

        def fill(states: Indices) -> Indices:
            paid = Numbers("d", lambda i: f"{model}: the final reward of {show(labels[states[i]])}")
            for state in states.tolist():
                try:
                    paid.pending.append(final_reward(labels[state]))
                except Exception as error:
                    blame(error, model, f"the final reward of {show(labels[state])}")
            rewards[states] = require_finite(paid.array(), paid.name)
            return states

        unpaid = ~terminal
        unpaid[fill(entered[unpaid[entered]])] = False
        for states in _attempts(fill, np.flatnonzero(unpaid).astype(np.int32)):
            unpaid[states] = False
        return rewards, unpaid

    def _emissions(
        self, terminal: Flags, entered: list[Indices]
    ) -> list[tuple[Rows | None, Flags]]:
        """[stage]: the rows, and the states that have only placeholders."""
        seen, count, width = self.source.observations, len(terminal), len(self.source.actions)
        if seen is None:
            return [(None, np.zeros(count, bool))] * len(entered)
        if terminal.any() and END not in seen.positions:
            seen.include([END])
        steps = [self.source.observe(stage) for stage in range(len(entered))]
        needed = [self.ask(step, seen, states) for step, states in zip(steps, entered, strict=True)]
        seen.admits = None
        by_action = np.arange(count * width, dtype=np.int32).reshape(count, width).T.ravel()
        emissions: list[tuple[Rows | None, Flags]] = []
        for step, piece in zip(steps, needed, strict=True):
            pieces, missing = self._completed(step, seen, piece, np.arange(count, dtype=np.int32))
            states = np.flatnonzero(missing).astype(np.int32)
            table = spliced([*pieces, loops(states, width, np.zeros_like(states))])
            emissions.append((table.transition.take(by_action), missing))
        return emissions

    def _table(self, stage: int, optional: Indices, terminal: Flags, unsound: Flags) -> Table:
        step = self.source.step(stage)
        pieces, missing = self._completed(step, self.states, self.pieces[stage], optional)
        table = spliced(
            [*pieces, loops(np.flatnonzero(missing).astype(np.int32), len(step.actions))]
        )
        if unsound.any():
            rows = table.transition
            missing[table.state[rows.owners()[unsound[rows.column]]]] = True
        missing &= ~terminal
        return replace(table, unexplored=missing) if missing.any() else table

    def _completed(
        self, step: Step, outcomes: Numbering, needed: Piece, optional: Indices
    ) -> tuple[list[Piece], Flags]:
        """With the optional states that have sound answers; and the states still missing."""
        missing = np.ones(len(self.states), bool)
        missing[needed.states] = False
        extra = _attempts(partial(self.ask, step, outcomes), optional[missing[optional]])
        for piece in extra:
            missing[piece.states] = False
        return [needed, *extra], missing


def _attempts(ask: Callable[[Indices], Any], states: Indices) -> list[Any]:
    """The answers for runs of these states, leaving out each state where `ask` fails."""
    answers, done, size = [], 0, len(states)
    while done < len(states):
        try:
            answers.append(ask(states[done : done + size]))
            done, size = done + size, 2 * size
        except Exception:
            done, size = done + (size == 1), max(1, size // 4)
    return answers
