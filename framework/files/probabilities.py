"""From T or O statements to checked sparse rows, without spelling out what is zero."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Floats, Rows, SparseMatrix, starts
from beliefkit.framework.files import limits
from beliefkit.framework.files.preamble import ANY
from beliefkit.framework.files.statements import NONE, Body, Statements, spans
from beliefkit.framework.files.tokens import Integers
from beliefkit.framework.table import normalise

PRINTED_ROUNDING = 1e-4


def distributions(given: Statements, start: Floats) -> Rows:
    """[action * states + state, column]

    A row is what the last statement to cover all of it says, patched by later single entries.
    """
    _check_size(given, start)
    actions, states, width = given.shape
    cells = np.divmod(np.arange(actions * states), states)
    whole = given.latest(np.flatnonzero(given.index[2] == ANY), cells)
    rows = _patched(_whole_rows(given, whole, cells[1], start), given, whole)

    def name_row(row: int) -> str:
        action, state = divmod(row, states)
        statement = given.latest(np.arange(len(given.head)), ([action], [state]))[0]
        what = "transition from" if given.keyword == "T" else "observation on reaching"
        what = f"the {what} {given.axes[1].name(state)} under {given.axes[0].name(action)}"
        if statement == NONE:
            return f"{given.tokens.source}: {what}, which no '{given.keyword}:' statement gives,"
        token = given.head[statement]
        if given.depth[statement] == 1 and given.body[statement] == Body.NUMBERS:
            token += 2 + state * width
        return str(given.tokens.error(token, what))

    return rescaled(rows, name_row, given.axes[2].name)


def rescaled(rows: Rows, name_row: Callable[[int], str], name_column: Callable[[int], str]) -> Rows:
    """As `normalise`, but a row that is right to float precision keeps its very bits."""
    fixed = normalise(
        rows._replace(weight=rows.weight.copy()), name_row, name_column, PRINTED_ROUNDING
    )
    lengths = np.diff(rows.first)
    rounded = np.abs(rows.sums(rows.weight) - 1) > lengths * np.finfo(float).eps
    np.copyto(rows.weight, fixed.weight, where=np.repeat(rounded, lengths))
    return rows


def _whole_rows(given: Statements, whole: Integers, state: Integers, start: Floats) -> SparseMatrix:
    """Stack each distinct row once, and pick from the stack."""
    width = given.shape[2]
    numeric = given.body == Body.NUMBERS
    listed = np.flatnonzero(numeric & (given.depth < 3))
    lengths = np.diff(given.first_number)[listed]
    spelled = given.numbers[spans(given.first_number[listed], lengths)].reshape(-1, width)
    blocks = [np.zeros((1, width)), np.ones((1, width)), spelled]
    source = np.zeros(len(given.head) + 1, np.int64)  # [statement] -> row of the stack; NONE: zeros
    source[listed] = 2 + (np.cumsum(lengths) - lengths) // width
    for body in (Body.IDENTITY, Body.RESET):
        if len(using := np.flatnonzero(given.body == body)):
            source[using] = sum(block.shape[0] for block in blocks)
            blocks.append(start[None] if body == Body.RESET else sparse.eye_array(width))

    scale = np.ones(len(source))  # a constant row is a multiple of the row of ones
    filled = np.flatnonzero((given.depth == 3) & (given.index[2] == ANY))
    uniform = np.flatnonzero(given.body == Body.UNIFORM)
    scale[filled], scale[uniform] = given.numbers[given.first_number[filled]], 1 / width
    source[filled], source[uniform] = scale[filled] != 0, 1

    is_matrix = np.append((given.depth == 1) & (given.body != Body.UNIFORM), False)
    picked = source[whole] + state * is_matrix[whole]
    stack = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    rows = stack[picked]
    rows.data *= np.repeat(scale[whole], np.diff(rows.indptr))
    return rows


def _patched(rows: SparseMatrix, given: Statements, whole: Integers) -> Rows:
    actions, states, width = given.shape
    statement = np.flatnonzero(given.index[2] != ANY)
    if not len(statement):
        return Rows.of(rows)
    reach = np.where(given.index[:2, statement] == ANY, [[actions], [states]], 1)
    action, state = np.maximum(given.index[:2, statement], 0)
    action = spans(action, reach[0])
    statement, state, repeats = (np.repeat(x, reach[0]) for x in (statement, state, reach[1]))
    row = spans(action * states + state, repeats)
    statement = np.repeat(statement, repeats)
    later = statement > whole[row]
    row, statement = row[later], statement[later]

    base = Rows.of(rows)
    keys = base.owners().astype(np.int64) * width + base.column
    keys = np.concatenate([keys, row * width + given.index[2, statement]])
    weight = np.concatenate([base.weight, given.numbers[given.first_number[statement]]])
    order = np.argsort(keys, kind="stable")
    last = order[np.diff(keys[order], append=-1) != 0]
    kept = last[weight[last] != 0]
    row, column = np.divmod(keys[kept], width)
    return Rows(
        starts(np.bincount(row, minlength=len(whole))), column.astype(np.int32), weight[kept]
    )


def _check_size(given: Statements, start: Floats) -> None:
    """Count what the statements set with their wildcards spelled out, leaving out rows' zeros."""
    stated = np.diff(np.append(0, np.cumsum(given.numbers != 0))[given.first_number])
    bodies: Any = [stated, given.body_sizes[given.depth], given.shape[1], np.count_nonzero(start)]
    counts = np.maximum(np.choose(given.body, bodies), given.index[2] != ANY).astype(float)
    for axis, size in enumerate(given.shape):
        counts[(given.index[axis] == ANY) & (given.depth > axis)] *= size
    if counts.sum() > limits.ENTRIES:
        largest = counts.argmax()
        raise given.tokens.error(
            given.head[largest],
            f"with '{given.spelled(largest)}' the table is too large: its statements set "
            f"{counts.sum():,.0f} probabilities, and the limit is {limits.ENTRIES:,}",
        )
