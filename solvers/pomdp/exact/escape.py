"""A proof that runs cannot go on for ever for free, which stands in for a discount."""

from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.problem import Problem

BONUSES = (10.0, 0.5, 0.01)  # as multiples of the typical reward
MOST_SWEEPS = 2000


class Escape(NamedTuple):
    """State values that any step lowers by `margin`, wherever a reward can still be paid."""

    values: Floats  # [state]
    margin: float

    def ceiling(self, vectors: Floats, rise: float) -> Floats:
        """Mix with vectors that a backup raises by `rise`, into ones that it does not raise."""
        share = rise / (rise + self.margin) if rise < np.inf else 1.0
        return (1 - share) * vectors + share * self.values


def find_escape(problem: Problem, clock: Clock) -> Escape | None:
    """From value iteration with the state in view and a bonus for each step, if it settles."""
    states, table = len(problem.model.states), problem.model.table()
    moves, reward = table.transition.matrix(states), table.reward.reshape(states, -1)
    live = (reward != 0).any(axis=1)
    while (more := (moves @ live).reshape(states, -1).any(axis=1) & ~live).any():
        if clock.expired():
            return None
        live = live | more
    for bonus in problem.typical_reward * np.array(BONUSES):
        values = np.zeros(states)
        for _ in range(MOST_SWEEPS):
            if clock.expired():
                return None
            stepped = (reward + (moves @ values).reshape(states, -1)).max(axis=1)
            if ((values - stepped)[live] >= bonus / 2).all():
                return Escape(values, bonus / 2)
            values = stepped + bonus * live
    return None
