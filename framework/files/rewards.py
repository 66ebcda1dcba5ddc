"""From R statements to expected rewards, looking only at outcomes that can happen."""

from itertools import pairwise

import numpy as np

from beliefkit.framework.arrays import Floats, Rows, starts
from beliefkit.framework.files import limits
from beliefkit.framework.files.preamble import ANY
from beliefkit.framework.files.statements import Statements, spans
from beliefkit.framework.files.tokens import Integers

_BATCH = 1 << 18


def expected_rewards(
    given: Statements, transition: Rows, emission: Rows | None
) -> tuple[Floats, Floats | None]:
    """By pair, and by transition entry if the next state matters."""
    actions, states = given.shape[:2]
    varies = [((given.index[k] != ANY) | (given.depth <= k)).any() for k in range(len(given.axes))]
    if not any(varies[2:]):
        state, action = np.divmod(np.arange(states * actions), actions)
        return given.values([action, state] + [np.zeros_like(state)] * len(varies[2:])), None
    state, action = np.divmod(transition.owners(), actions)
    cells = [action, state, transition.column]
    if emission is not None and varies[3]:
        realised = _over_observations(given, cells, emission)
    else:
        realised = given.values(cells + [np.zeros_like(state)] * len(varies[3:]))
    reward = _means(transition, realised)
    is_constant = np.array_equal(realised, np.repeat(reward, np.diff(transition.first)))
    return reward, None if is_constant else realised


def _over_observations(given: Statements, cells: list[Integers], emission: Rows) -> Floats:
    """The mean reward of each move. States that no statement singles out share the work."""
    states = given.shape[1]
    action, state, reached = cells
    singled_out = np.isin(np.arange(states), given.index[1]) | (given.depth < 2).any()
    state = np.where(singled_out[state], state, singled_out.argmin())
    keys = np.ravel_multi_index((action, state, reached), given.shape[:3])
    distinct, move = np.unique(keys, return_inverse=True)
    moves = np.array(np.unravel_index(distinct, given.shape[:3]))  # [axis, distinct move]
    row = moves[0] * states + moves[2]
    counts = np.diff(emission.first)[row]
    ends = np.cumsum(counts, dtype=np.int64)
    if ends[-1] > limits.OUTCOMES:
        raise given.tokens.error(
            given.head[0],
            f"the rewards depend on {ends[-1]:,} combinations of action, state, next state and "
            f"observation, and the limit is {limits.OUTCOMES:,}",
        )
    means = np.empty(len(row))
    cuts = np.unique(np.searchsorted(ends, np.arange(0, ends[-1], _BATCH)))
    for begin, end in pairwise([*cuts, len(row)]):
        batch = slice(begin, end)
        entry = spans(emission.first[row[batch]], counts[batch])
        seen = Rows(starts(counts[batch]), emission.column[entry], emission.weight[entry])
        outcomes = [*np.repeat(moves[:, batch], counts[batch], axis=1), seen.column]
        means[batch] = _means(seen, given.values(outcomes))
    return means[move]


def _means(rows: Rows, values: Floats) -> Floats:
    """Clipping to the row's own range keeps a constant exact, and the largest floats finite."""
    low, high = (side.reduceat(values, rows.first[:-1]) for side in (np.minimum, np.maximum))
    with np.errstate(over="ignore"):
        return np.asarray(np.clip(rows.sums(rows.weight * values), low, high))
