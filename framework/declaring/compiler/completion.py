"""Completing an explored model: its remaining transition rows, emissions and final rewards.

A fault in a state that can occur is an error. Other states are optional: one at a stage when it
cannot occur, or one that belongs to another candidate of a family. Their rows are wanted, so that
the policy is defined there; but where the model fails to give them, the state gets placeholder
rows and is flagged as unexplored.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows
from beliefkit.framework.declaring.compiler.exploration import Exploration
from beliefkit.framework.declaring.compiler.numbering import Numbering
from beliefkit.framework.declaring.compiler.source import Source, Step
from beliefkit.framework.declaring.compiler.tabulation import (
    Buffer,
    as_verdict,
    raise_in_context,
    tabulate,
)
from beliefkit.framework.labels import END, Space, show
from beliefkit.framework.tabular.checks import require_finite
from beliefkit.framework.tabular.model import Tabular, TabularMDP, TabularPOMDP
from beliefkit.framework.tabular.table import Part, Table, assemble

Result = TypeVar("Result")


def complete(
    source: Source,
    exploration: Exploration,
    states: Numbering,
    optional: Flags,
    horizon: int | None,
    staged: bool,
) -> Tabular:
    """`optional` [state] says where to try for the transition rows that exploring left out."""
    terminal = _terminal(source, states.labels, exploration.terminal)
    final_reward, unpaid = _final_rewards(source, states.labels, terminal, exploration.entered[-1])
    emissions = _emissions(source, states.labels, terminal, exploration.entered)
    tables = []
    for stage, (emission, unobserved) in enumerate(emissions):
        step = source.transition_step(stage)
        table, missing = _fill(step, states.labels, states, exploration.parts[stage], optional)
        # A state is also unexplored if it leads to one whose emission or final reward is missing.
        incomplete = unobserved | unpaid if stage == len(emissions) - 1 else unobserved
        if incomplete.any():
            entry_state = table.state[table.transition.owners()]
            missing[entry_state[incomplete[table.transition.column]]] = True
        missing &= ~terminal
        tables.append(
            replace(table, emission=emission, unexplored=missing if missing.any() else None)
        )
    start = np.zeros(len(states))
    start[list(exploration.start)] = list(exploration.start.values())
    observations = source.observations
    return (TabularMDP if observations is None else TabularPOMDP).from_tables(
        states=states.space(),
        actions=source.actions,
        observations=Space((), "observation") if observations is None else observations.space(),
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


def _terminal(source: Source, labels: list[Any], known: Flags) -> Flags:
    terminal = np.zeros(len(labels), bool)
    terminal[: len(known)] = known
    if (is_terminal := source.methods.get("terminal")) is not None:
        for state in range(len(known), len(labels)):
            try:
                terminal[state] = as_verdict(is_terminal(labels[state]), "terminal")
            except Exception as error:
                raise_in_context(error, source.name, f"state {show(labels[state])}")
    return terminal


def _final_rewards(
    source: Source, labels: list[Any], terminal: Flags, entered: Indices
) -> tuple[Floats, Flags]:
    """[state]: the final reward, and whether the model failed to give one."""
    rewards = np.zeros(len(labels))
    if (final_reward := source.methods.get("final_reward")) is None:
        return rewards, np.zeros(len(labels), bool)
    unpaid = ~terminal

    def describe(state: int) -> str:
        return f"the final reward of {show(labels[state])}"

    def fill(states: Indices) -> None:
        paid = Buffer("d", lambda index: f"{source.name}: {describe(states[index])}")
        for state in states.tolist():
            try:
                paid.pending.append(final_reward(labels[state]))
            except Exception as error:
                raise_in_context(error, source.name, describe(state))
        rewards[states] = require_finite(paid.array(), paid.name_item)
        unpaid[states] = False

    fill(entered[unpaid[entered]])
    _where_possible(fill, unpaid)
    return rewards, unpaid


def _emissions(
    source: Source, labels: list[Any], terminal: Flags, entered: list[Indices]
) -> list[tuple[Rows | None, Flags]]:
    """[stage]: the emission rows, and [state] whether they are placeholders."""
    if (observations := source.observations) is None:
        return [(None, np.zeros(len(labels), bool))] * len(entered)
    if terminal.any() and END not in observations.positions:
        observations.extend([END])
    steps = [source.observation_step(stage) for stage in range(len(entered))]
    required = [
        tabulate(step, labels, states, observations)
        for step, states in zip(steps, entered, strict=True)
    ]
    observations.is_open = False  # what cannot occur must not add observations
    pairs = np.arange(len(labels) * len(source.actions), dtype=np.int32)
    by_action = pairs.reshape(len(labels), -1).T.ravel()  # [action * states + state]: its pair
    emissions: list[tuple[Rows | None, Flags]] = []
    for step, part in zip(steps, required, strict=True):
        table, missing = _fill(step, labels, observations, part, np.ones(len(labels), bool))
        emissions.append((table.transition.take(by_action), missing))
    return emissions


def _fill(
    step: Step, labels: list[Any], outcomes: Numbering, required: Part, optional: Flags
) -> tuple[Table, Flags]:
    """The rows of all states, and [state] whether they are placeholders.

    A placeholder leaves the state as it is, or shows the first observation.
    """
    missing = np.ones(len(labels), bool)
    missing[required.states] = False
    parts = _where_possible(lambda some: tabulate(step, labels, some, outcomes), optional & missing)
    for part in parts:
        missing[part.states] = False
    if missing.any():
        absent = np.flatnonzero(missing).astype(np.int32)
        columns = np.zeros_like(absent) if step.is_observation else absent
        parts.append(Part(absent, Table.certain(columns, len(step.actions))))
    return assemble([required, *parts]), missing


def _where_possible(work: Callable[[Indices], Result], wanted: Flags) -> list[Result]:
    """The results of `work` on batches of the wanted states, without the states where it fails.

    Checks are made in bulk, so a batch fails as a whole. The batch size shrinks after a failure
    until it isolates the state at fault, and doubles after a success.
    """
    states = np.flatnonzero(wanted).astype(np.int32)
    results, done, size = [], 0, len(states)
    while done < len(states):
        try:
            results.append(work(states[done : done + size]))
        except Exception:
            if size == 1:
                done += 1
            size = max(1, size // 4)
        else:
            done += size
            size *= 2
    return results
