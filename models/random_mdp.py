"""Random MDPs, for trying out algorithms."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from beliefkit.framework.declaring.distributions import Outcome
from beliefkit.framework.declaring.model import MDP

MAX_TRANSITIONS = 100_000_000


class RandomMDP(MDP[int, int]):
    """Each row of transitions is uniform on the simplex, and each reward on [0, 1]."""

    state_count: PositiveInt = 6
    action_count: PositiveInt = 2
    seed: NonNegativeInt = 0

    def __init__(
        self, state_count: int = 6, action_count: int = 2, seed: int = 0, **parameters: Any
    ) -> None:
        sizes = {"state_count": state_count, "action_count": action_count}
        super().__init__(**{"seed": seed, **sizes, **parameters})

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (size := self.state_count**2 * self.action_count) > MAX_TRANSITIONS:
            raise ValueError(f"that makes {size:,} transitions; the limit is {MAX_TRANSITIONS:,}")
        return self

    def states(self) -> range:
        return range(self.state_count)

    def actions(self) -> range:
        return range(self.action_count)

    def initial(self) -> Outcome[int]:
        return 0

    def transition(self, state: int, action: int) -> Outcome[int]:
        transitions, _ = self._drawn
        return dict(enumerate(transitions[state][action]))

    def reward(self, state: int, action: int) -> float:
        _, rewards = self._drawn
        return rewards[state][action]

    @cached_property
    def _drawn(self) -> tuple[list[list[list[float]]], list[list[float]]]:
        """Transitions [state, action, next] and rewards [state, action]."""
        random = np.random.default_rng(self.seed)
        pairs = (self.state_count, self.action_count)
        # Exponential weights, once normalised, are uniform on the simplex.
        weights = -np.log1p(-random.random((*pairs, self.state_count)))
        transitions = weights / weights.sum(axis=2, keepdims=True)
        return transitions.tolist(), random.random(pairs).tolist()
