"""`check_belief_update`."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.errors import ImpossibleObservation, ModelError
from beliefkit.framework.tabular import Tabular
from beliefkit.testing.oracles.hidden import bayes
from beliefkit.testing.printing import literal, model_code
from beliefkit.testing.recipes import Keywords, Recipe, build
from beliefkit.testing.search import Broken, Search, attempt, require, valid_effort
from beliefkit.testing.shrinking import simpler

NEGLIGIBLE = 1e-15


def check_belief_update(
    update: Callable[[Any, Floats, Any, Any], Any],
    seed: int = 0,
    *,
    examples: int = 150,
    tolerance: float = 1e-8,
    time_limit: float = 30.0,
    **options: Any,
) -> None:
    """Raise `AssertionError` unless `update(model, vector, action, observation)` is Bayes' rule.

    Only possible observations are tried, but some are very rare. `tolerance` is the relative error
    that each probability may have. The other arguments are those of `check_solver`.
    """
    __tracebackhide__ = True
    valid_effort(update, examples, time_limit)
    if not 0 <= tolerance < 1:
        raise ModelError(f"tolerance must be at least 0 and below 1, not {tolerance!r}")
    if options.get("staged"):
        raise ModelError("a belief update is not told the stage, so it cannot be checked on stages")
    usual: Keywords = {"max_states": 5, "max_observations": 4}
    recipe = Recipe("pomdp", "discounted", **usual | options)
    pick = random.Random(seed).choice
    law = _BayesRule(update, tolerance, time_limit)
    search = Search("The update", simpler, lambda model: f"model = {model_code(model)}", [law])
    search.run(recipe.draw(pick) for _ in range(examples))


@dataclass(frozen=True)
class _BayesRule:
    update: Callable[[Any, Floats, Any, Any], Any]
    tolerance: float
    time_limit: float

    def __call__(self, given: Keywords) -> None:
        model = build(given)
        for belief in (given["start"], np.roll(given["start"], 1)):
            for action, seen in product(model.actions, range(len(model.observations))):
                try:
                    expected = bayes(model, belief, action, seen)
                except ImpossibleObservation:
                    continue
                observation = model.observations[seen]
                try:
                    self._compare(model, belief, action, observation, expected)
                except Broken as broken:
                    label = observation if isinstance(observation, int) else "bk.END"
                    broken.code = (
                        f"vector, action, observation = {literal(belief)}, {action}, {label}"
                    )
                    raise

    def _compare(
        self, model: Tabular, belief: Floats, action: int, observation: Any, expected: Floats
    ) -> None:
        lent = belief.copy()
        found = attempt(
            lambda: np.array(self.update(model, lent, action, observation), float), self.time_limit
        )

        def detail() -> str:
            return f"It gives {found.tolist()}, but Bayes' rule gives {expected.tolist()}."

        is_vector = found.shape == expected.shape and (found >= -NEGLIGIBLE).all()
        sums_to_one = abs(found.sum() - 1) <= self.tolerance + NEGLIGIBLE
        require(is_vector and sums_to_one, "returns a distribution over the states", detail)
        require(
            (found[expected == 0] <= NEGLIGIBLE).all(), "the impossible stays impossible", detail
        )
        close = np.abs(found - expected) <= self.tolerance * expected + NEGLIGIBLE
        require(close.all(), "agrees with Bayes' rule", detail)
        require(
            np.array_equal(lent, belief),
            "leaves its input as it was",
            lambda: f"The vector that it was given is now {lent.tolist()}.",
        )
