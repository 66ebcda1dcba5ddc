"""The numbers of one decision step, and the checks that every source of them goes through."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows, owners
from beliefkit.framework.errors import ModelError

FLOAT_ROUNDING = 1e-10
SINGLE_ROUNDING = 1e-5  # for probabilities that were computed in float32
ROUNDING_DUST = 1e-14  # how far below zero rounding can take 1 - p - q


@dataclass(frozen=True, eq=False)
class Table:
    """One sparse row for each allowed state-action pair, ordered by state and then by action.

    Every state has a pair. A terminal state loops to itself for nothing under every action, so
    algorithms need no special case for it. A POMDP bars no action: pair = state * actions + action.
    """

    first_pair: Indices  # [state + 1]
    action: Indices  # [pair]
    reward: Floats  # [pair]: expected, with `transition_reward` averaged in
    transition: Rows  # [pair, next state]
    emission: Rows | None = None  # [action * states + next state, observation]
    # [transition entry]: reward + transition_reward as it happens; None where that is `reward`
    realised_reward: Floats | None = None
    # [state]: the compiler stopped here at the horizon, and these rows are only placeholder loops
    unexplored: Flags | None = None

    @cached_property
    def state(self) -> Indices:
        """[pair]"""
        return owners(self.first_pair)

    def allowed(self, state: int) -> Indices:
        """The actions of the state's pairs, in order."""
        return self.action[self.first_pair[state] : self.first_pair[state + 1]]

    def pair(self, state: int, action: int) -> int:
        """-1 where the action is barred."""
        allowed = self.allowed(state)
        place = int(allowed.searchsorted(action))
        found = place < len(allowed) and allowed[place] == action
        return self.first_pair.item(state) + place if found else -1

    def pairs(self, states: Indices, actions: Indices) -> Indices:
        """The pair of each state and action, or -1 where the action is barred."""
        width = int(max(self.action.max(), np.max(actions, initial=0))) + 1
        keys = self.state.astype(np.int64) * width + self.action
        wanted = np.asarray(states, np.int64) * width + actions
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where((keys[found] == wanted) & (actions >= 0), found, -1).astype(np.int32)

    def entry_rewards(self) -> Floats:
        """[transition entry]: the reward that is paid when that move happens."""
        if self.realised_reward is not None:
            return self.realised_reward
        return np.repeat(self.reward, np.diff(self.transition.first))


def normalise(
    rows: Rows,
    name_row: Callable[[int], str],
    name_column: Callable[[int], str],
    slack: float = FLOAT_ROUNDING,
) -> Rows:
    """Rescale, in place, rows that sum to within `slack` of 1, and refuse any other.

    A row of float32 numbers is allowed that type's rounding.
    """
    if len(rows.weight) and not 0 <= rows.weight.min() <= rows.weight.max() < np.inf:
        entry = int(np.argmin((rows.weight >= 0) & np.isfinite(rows.weight)))
        row = int(np.searchsorted(rows.first, entry, side="right")) - 1
        raise ModelError(
            f"{name_row(row)} gives {name_column(int(rows.column[entry]))} "
            f"the probability {rows.weight[entry]:.12g}"
        )
    with np.errstate(over="ignore"):
        totals = rows.sums(rows.weight)
    gaps = np.abs(totals - 1)
    if (wrong := gaps > slack * (1 + 1e-9)).any():
        has_doubles = np.bincount(rows.owners(), ~is_single(rows.weight), len(gaps)) > 0
        wrong &= has_doubles | (gaps > SINGLE_ROUNDING)
    if wrong.any():
        row = int(np.argmax(wrong))
        raise ModelError(
            f"{name_row(row)} is not a distribution: it sums to {totals[row]:.12g}, not 1"
        )
    if gaps.any():
        rows.weight[:] /= np.repeat(totals, np.diff(rows.first))
    return rows


def is_single(probabilities: Any) -> Flags:
    """Whether each has no more digits than a float32, and so may carry that type's rounding."""
    numbers = np.asarray(probabilities, np.float64)
    with np.errstate(over="ignore"):
        return np.asarray(numbers.astype(np.float32) == numbers)


def is_dust(probabilities: Floats) -> Flags:
    """Whether each is a zero that rounding took just below it."""
    return (probabilities < 0) & (probabilities > -ROUNDING_DUST)


def require_finite(rewards: Floats, name: Callable[[int], str]) -> Floats:
    if not (finite := np.isfinite(rewards)).all():
        place = int(np.argmin(finite))
        raise ModelError(f"{name(place)} is {rewards[place]}; rewards must be finite")
    return rewards
