"""A family as plain arrays, so that it can be drawn, shrunk and printed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from beliefkit.framework.family import Family
from beliefkit.testing.printing import call, listed, literal, model_code
from beliefkit.testing.recipes import SCALES, Keywords, Kind, Pick, Recipe, build
from beliefkit.testing.shrinking import rounder, scaled, smaller


def family_recipes(kind: Kind | None, options: Keywords) -> list[Recipe]:
    kinds: list[Kind] = [kind] if kind else ["mdp"] if options.get("barred") else ["mdp", "pomdp"]
    small: Keywords = {"max_states": 3, "max_observations": 2, "max_horizon": 3}
    return [Recipe(each, "finite", **small | options) for each in kinds]


@dataclass(frozen=True)
class Candidates:
    models: list[Keywords]
    weights: list[int]  # the prior is in proportion
    groups: list[int] | None  # in rising order
    observe_rewards: bool

    @classmethod
    def draw(
        cls, pick: Pick, recipe: Recipe, most: int, grouped: bool, observe_rewards: bool | None
    ) -> Self:
        models = recipe.draw_family(pick, most)
        return cls(
            models,
            [pick((1, 1, 2, 3, 8)) for _ in models],
            sorted(pick(range(3)) for _ in models) if grouped else None,
            pick((False, True)) if observe_rewards is None else observe_rewards,
        )

    def badly_scaled(self, pick: Pick) -> Self:
        scale = pick(SCALES)
        return replace(self, models=[scaled(model, scale) for model in self.models])

    @cached_property
    def family(self) -> Family:
        parts = {
            name: Family([build(model) for model in part.models], **part._settings())
            for name, part in self._parts().items()
        }
        return Family.hierarchy(parts, self._shares()) if self.groups else parts["all"]

    def as_code(self) -> str:
        parts = {name: part._flat_code() for name, part in self._parts().items()}
        if not self.groups:
            return f"family = {parts['all']}"
        groups = listed([f"{name!r}: {code}" for name, code in parts.items()], "{}")
        return f"family = {call('bk.Family.hierarchy', groups, prior=literal(self._shares()))}"

    def simpler(self) -> Iterator[Self]:
        count = len(self.models)
        for dropped in range(count if count > 1 else 0):
            yield self._only([k for k in range(count) if k != dropped])
        if self.groups:
            yield replace(self, groups=None)
        if self.observe_rewards:
            yield replace(self, observe_rewards=False)
        if set(self.weights) != {1}:
            yield replace(self, weights=[1] * count)
        for models in smaller(self.models):
            yield replace(self, models=models)
        for k, model in enumerate(self.models):
            for edited in rounder(model):
                yield replace(self, models=[*self.models[:k], edited, *self.models[k + 1 :]])

    def _only(self, kept: list[int]) -> Self:
        return replace(
            self,
            models=[self.models[k] for k in kept],
            weights=[self.weights[k] for k in kept],
            groups=self.groups and [self.groups[k] for k in kept],
        )

    def _parts(self) -> dict[str, Self]:
        if not self.groups:
            return {"all": self}
        return {
            f"group {group}": self._only(np.flatnonzero(np.equal(self.groups, group)).tolist())
            for group in self.groups
        }

    def _shares(self) -> list[float]:
        return [sum(part.weights) / sum(self.weights) for part in self._parts().values()]

    def _settings(self) -> dict[str, Any]:
        prior = [weight / sum(self.weights) for weight in self.weights]
        return {"prior": prior, "observe_rewards": self.observe_rewards}

    def _flat_code(self) -> str:
        settings = {name: literal(value) for name, value in self._settings().items()}
        return call("bk.Family", listed([model_code(model) for model in self.models]), **settings)
