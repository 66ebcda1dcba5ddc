"""A family of small models: drawing it, shrinking it and printing it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from beliefkit.framework.arrays import Floats
from beliefkit.framework.families.family import Family
from beliefkit.testing.cases.draws import Pick, array, distribution, happens, size
from beliefkit.testing.cases.generator import Kind, ModelGenerator
from beliefkit.testing.cases.model import ModelCase
from beliefkit.testing.cases.printing import bracketed, call, literal
from beliefkit.testing.cases.shrinking import rounder_models, smaller_models


@dataclass(frozen=True)
class FamilyCase:
    models: list[ModelCase]
    weights: list[int]  # [candidate]: the prior is in proportion
    groups: list[int] | None  # [candidate], in rising order; None unless it is a hierarchy
    observe_rewards: bool

    @cached_property
    def family(self) -> Family:
        if not self.groups:
            return Family([model.build() for model in self.models], **self._settings())
        parts = {name: part.family for name, part in self._by_group().items()}
        return Family.hierarchy(parts, self._group_prior())

    def code(self) -> str:
        """An expression that builds it."""
        if not self.groups:
            settings = {name: literal(value) for name, value in self._settings().items()}
            return call("bk.Family", bracketed([model.code() for model in self.models]), **settings)
        parts = [f"{name!r}: {part.code()}" for name, part in self._by_group().items()]
        prior = literal(self._group_prior())
        return call("bk.Family.hierarchy", bracketed(parts, "{", "}"), prior=prior)

    def __str__(self) -> str:
        return f"family = {self.code()}"

    def scaled(self, factor: float) -> Self:
        return replace(self, models=[model.scaled(factor) for model in self.models])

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
        for models in smaller_models(self.models):
            yield replace(self, models=models)
        for k, model in enumerate(self.models):
            for edited in rounder_models(model):
                yield replace(self, models=[*self.models[:k], edited, *self.models[k + 1 :]])

    def _only(self, kept: list[int]) -> Self:
        return replace(
            self,
            models=[self.models[k] for k in kept],
            weights=[self.weights[k] for k in kept],
            groups=self.groups and [self.groups[k] for k in kept],
        )

    def _by_group(self) -> dict[str, Self]:
        groups, flat = self.groups or [], replace(self, groups=None)
        return {
            f"group {group}": flat._only([k for k, own in enumerate(groups) if own == group])
            for group in groups
        }

    def _group_prior(self) -> list[float]:
        return [sum(part.weights) / sum(self.weights) for part in self._by_group().values()]

    def _settings(self) -> dict[str, Any]:
        prior = [weight / sum(self.weights) for weight in self.weights]
        return {"prior": prior, "observe_rewards": self.observe_rewards}


def candidate_generators(kind: Kind | None, options: dict[str, Any]) -> list[ModelGenerator]:
    """One for each kind that the options leave open, MDPs first."""
    kinds: list[Kind] = [kind] if kind else ["mdp"] if options.get("barred") else ["mdp", "pomdp"]
    small: dict[str, Any] = {"max_states": 3, "max_observations": 2, "max_horizon": 3}
    return [ModelGenerator(each, "finite", **small | options) for each in kinds]


def draw_family(
    pick: Pick,
    generator: ModelGenerator,
    max_candidates: int,
    grouped: bool,
    observe_rewards: bool | None = None,
) -> FamilyCase:
    """Its candidates differ in some of their arrays; two of them may be the same."""
    base = replace(generator, extreme=False).draw(pick)
    varied = {
        name: rows
        for name, rows in base.arrays("transition", "reward", "start", "emission").items()
        if (pick((True, True, True, False, True)) if name == "transition" else happens(pick, 1, 5))
    }
    models = [base]
    for _ in range(size(pick, max_candidates) - 1):
        redrawn: dict[str, Any] = {name: _redrawn(pick, name, varied[name]) for name in varied}
        models.append(replace(base, **redrawn))
    return FamilyCase(
        models,
        weights=[pick((1, 1, 2, 3, 8)) for _ in models],
        groups=sorted(pick(range(3)) for _ in models) if grouped else None,
        observe_rewards=happens(pick, 1, 2) if observe_rewards is None else observe_rewards,
    )


def _redrawn(pick: Pick, name: str, rows: Floats) -> Floats:
    """A copy with about half of its rows drawn afresh."""
    rows = rows.copy()
    for row in rows.reshape(-1, rows.shape[-1]):
        if happens(pick, 1, 2):
            row[:] = array(pick, len(row)) if name == "reward" else distribution(pick, len(row))
    return rows
