"""Policy improvement that rounding cannot fool: an action is replaced only by a clearly better one.

The advantage r + discount * P · v - v is summed from differences of values. So it keeps its
precision when the values dwarf the rewards, and each row counts as summing to exactly 1.
"""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.bellman import TIE, Choices

SWEPT_PAIRS_PER_STATE = 16


@kernel(fastmath={"contract"}, _nrt=False, forceinline=True)
def _advantage(
    choices: Choices, pair: int, state: int | np.uint32, values: Floats, discount: float
) -> tuple[float, float]:
    """A pair's advantage, and its discounted chance of leaving the state."""
    first, column, weight = choices.transition
    own, rise, moving = values[state], 0.0, 0.0
    for entry in range(np.uint64(first[pair]), np.uint64(first[np.uint32(pair + 1)])):
        other = np.uint32(column[entry])
        rise += weight[entry] * (values[other] - own)
        moving += weight[entry] if other != state else 0.0
    advantage = choices.reward[pair] - (1 - discount) * own + discount * rise
    return advantage, 1 - discount + discount * moving


@kernel
def advantages(choices: Choices, values: Floats, discount: float) -> Floats:
    """[pair]. As rewards, these pose the same problem with `values` taken off every value."""
    result = np.empty(len(choices.reward))
    for state in range(len(values)):
        for pair in range(
            np.uint32(choices.first_pair[state]), np.uint32(choices.first_pair[state + 1])
        ):
            result[pair] = _advantage(choices, pair, np.uint32(state), values, discount)[0]
    return result


@kernel(_nrt=False)
def improve(choices: Choices, values: Floats, margin: float, pairs: Indices) -> int:
    """Switch each state to its first best pair, without discounting, and count the switches.

    A switch must gain more than `margin` on top of rounding.
    """
    switches = 0
    for state in range(len(values)):
        best, bar, chosen = -np.inf, np.inf, np.uint32(0)
        for pair in range(
            np.uint32(choices.first_pair[state]), np.uint32(choices.first_pair[state + 1])
        ):
            advantage, leaving = _advantage(choices, pair, np.uint32(state), values, 1.0)
            rounding = TIE * (abs(choices.reward[pair]) + leaving * abs(values[state]))
            if pair == pairs[state]:
                bar = advantage + rounding + margin
            if advantage - rounding > best:
                best, chosen = advantage - rounding, np.uint32(pair)
        if best > bar:
            pairs[state] = chosen
            switches += 1
    return switches


@kernel(fastmath={"contract", "nnan", "nsz"}, _nrt=False)
def sweep(choices: Choices, values: Floats, discount: float, margin: float, pairs: Indices) -> int:
    """Improve `values` and `pairs` in place, up the states and back, and count the switches.

    Unlike a backup, this carries news across the whole model. Loops to self are solved exactly.
    """
    count, switches = len(values), 0
    for visit in range(2 * count):
        state = np.uint32(visit if visit < count else 2 * count - 1 - visit)
        best, current, chosen = -np.inf, -np.inf, np.uint32(0)
        for pair in range(
            np.uint32(choices.first_pair[state]), np.uint32(choices.first_pair[state + 1])
        ):
            advantage, leaving = _advantage(choices, pair, state, values, discount)
            step = advantage * (1 / leaving if leaving > 0 else 1.0)
            current = step if pair == pairs[state] else current
            chosen = np.uint32(chosen + (pair - chosen) * np.uint32(step > best))
            best = max(best, step)
        if best > current + margin + 4 * TIE * (abs(values[state]) + abs(best)):
            pairs[state], current = chosen, best
            switches += 1
        if current > -np.inf:
            values[state] += current
    return switches


def look_ahead(
    choices: Choices, values: Floats, discount: float, margin: float, pairs: Indices, clock: Clock
) -> None:
    """Sweep for as long as the policy keeps changing, up to about the cost of evaluating it."""
    for _ in range(max(1, SWEPT_PAIRS_PER_STATE * len(values) // len(choices.reward))):
        if clock.expired() or not sweep(choices, values, discount, margin, pairs):
            return
