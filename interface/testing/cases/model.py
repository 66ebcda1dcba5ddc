"""One model as the arguments of its constructor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from beliefkit.framework.arrays import Flags, Floats
from beliefkit.framework.tabular.model import Tabular, TabularMDP, TabularPOMDP
from beliefkit.testing.cases.printing import call, literal

# What each array's last axes stand for. A stage axis may come before them.
AXES = {
    "transition": ("action", "state", "state"),
    "emission": ("action", "state", "observation"),
    "reward": ("state", "action"),
    "final_reward": ("state",),
    "allowed": ("state", "action"),
    "terminal": ("state",),
    "start": ("state",),
}
DISTRIBUTIONS = ("start", "transition", "emission")
REWARDS = ("reward", "final_reward")


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelCase:
    """A POMDP if it has an `emission`, and otherwise an MDP."""

    transition: Floats
    emission: Floats | None = None
    reward: Floats
    final_reward: Floats | None = None
    allowed: Flags | None = None
    terminal: Flags | None = None
    start: Floats
    discount: float = 1.0
    horizon: int | None = None

    def build(self) -> Tabular:
        constructor = TabularMDP if self.emission is None else TabularPOMDP
        return constructor(**self._arguments())

    def code(self) -> str:
        """An expression that builds it."""
        constructor = "bk.TabularMDP" if self.emission is None else "bk.TabularPOMDP"
        return call(constructor, **{name: literal(v) for name, v in self._arguments().items()})

    def __str__(self) -> str:
        return f"model = {self.code()}"

    def arrays(self, *names: str) -> dict[str, Any]:
        """Those of the named arrays that it has."""
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def sizes(self) -> dict[str, int]:
        states, actions = self.reward.shape[-2:]
        sizes = {"state": states, "action": actions}
        return sizes if self.emission is None else sizes | {"observation": self.emission.shape[-1]}

    def largest_reward(self) -> float:
        return float(max(np.abs(rewards).max() for rewards in self.arrays(*REWARDS).values()))

    def has_actions(self) -> bool:
        """Whether every state allows one, which may stop being so when an action is dropped."""
        return self.allowed is None or bool(self.allowed.any(axis=-1).all())

    def with_rewards(self, change: Callable[[Floats], Floats]) -> Self:
        """With `change` applied to the rewards and to the final rewards."""
        changed: dict[str, Any] = {n: change(array) for n, array in self.arrays(*REWARDS).items()}
        return replace(self, **changed)

    def scaled(self, factor: float) -> Self:
        return self.with_rewards(lambda rewards: factor * rewards)

    def selected(self, space: str, kept: Any) -> Self:
        """With only these states, actions or observations, in this order.

        The first of them gets the probability of those that are dropped.
        """
        arrays = self.arrays(*AXES)
        for name in arrays:
            for axis, meaning in enumerate(AXES[name], start=-len(AXES[name])):
                if meaning != space:
                    continue
                whole, arrays[name] = arrays[name], np.take(arrays[name], kept, axis)
                if name in DISTRIBUTIONS and axis == -1:
                    arrays[name][..., 0] += np.delete(whole, kept, axis).sum(axis)
        return replace(self, **arrays)

    def at_stages(self, stages: int | slice) -> Self:
        """With each array that has a stage axis indexed by `stages`."""
        arrays = self.arrays(*AXES).items()
        return replace(
            self, **{n: array[stages] for n, array in arrays if array.ndim > len(AXES[n])}
        )

    def _arguments(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        arguments = {name: value for name, value in vars(self).items() if value is not None}
        if self.discount == 1:
            del arguments["discount"]
        return arguments
