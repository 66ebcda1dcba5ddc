"""Putting a table together from pieces that each hold some of its states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Indices, Rows, joined, members
from beliefkit.framework.table import Table


class Piece(NamedTuple):
    states: Indices  # [state of the piece]: its position in the whole
    table: Table  # its columns are positions in the whole


def spliced(pieces: Sequence[Piece]) -> Table:
    """The table of states 0, 1, …, each taken from the first piece that has it."""
    pieces = [piece for piece in pieces if len(piece.states)]
    states = np.concatenate([piece.states for piece in pieces])
    whole = pieces[0].table if len(pieces) == 1 else _stacked([piece.table for piece in pieces])
    if np.array_equal(states, np.arange(len(states))):
        return whole
    return selected(whole, np.unique(states, return_index=True)[1].astype(np.int32))


def loops(states: Indices, action_count: int, columns: Indices | None = None) -> Piece:
    """Every action pays nothing and leads to one column: by default, the state's own."""
    pairs = len(states) * action_count
    rows = Rows.certain(np.repeat(states if columns is None else columns, action_count))
    action = np.tile(np.arange(action_count, dtype=np.int32), len(states))
    return Piece(states, Table(rows.first[::action_count].copy(), action, np.zeros(pairs), rows))


def selected(table: Table, states: Indices) -> Table:
    first_pair, pairs = members(table.first_pair, states)
    first, entries = members(table.transition.first, pairs)
    rows = Rows(first, table.transition.column[entries], table.transition.weight[entries])
    realised = None if table.realised_reward is None else table.realised_reward[entries]
    return Table(first_pair, table.action[pairs], table.reward[pairs], rows, None, realised)


def in_column_order(rows: Rows) -> Rows:
    """Sort each row, in place. Unlike `Rows.of`, this keeps zeros, so it suits rewards too."""
    shape = (len(rows.first) - 1, np.iinfo(np.int32).max)
    matrix = sparse.csr_array((rows.weight, rows.column, rows.first), shape=shape)
    matrix.sort_indices()
    return Rows(rows.first, matrix.indices.astype(np.int32, copy=False), matrix.data)


def _stacked(tables: Sequence[Table]) -> Table:
    realised = None
    if any(table.realised_reward is not None for table in tables):
        realised = np.concatenate([table.entry_rewards() for table in tables])
    return Table(
        joined([table.first_pair for table in tables]),
        np.concatenate([table.action for table in tables]),
        np.concatenate([table.reward for table in tables]),
        Rows.stacked([table.transition for table in tables]),
        realised_reward=realised,
    )
