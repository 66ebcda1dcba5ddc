"""`check_solver`, and the models that it tries."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from beliefkit.framework.criterion import CriterionKind
from beliefkit.framework.errors import ModelError
from beliefkit.testing.corners import corners
from beliefkit.testing.oracles.arrays import Arrays
from beliefkit.testing.oracles.observed import every_policy
from beliefkit.testing.printing import model_code
from beliefkit.testing.recipes import Keywords, Kind, Recipe, build
from beliefkit.testing.search import Search, valid_effort
from beliefkit.testing.shrinking import REWARDS, is_sound, simpler, sizes
from beliefkit.testing.solver_laws import SolverLaws

# A solver that lists every plan, or every history, must still get through in good time.
MOST_PLANS = 10_000
MOST_HISTORIES = 300
FINITE_RESOLUTION = 1e-11
# With no horizon the value is a limit, so a solver must stop somewhere. LP solvers stop here.
LIMIT_RESOLUTION = 1e-7


def check_solver(
    solve: Callable[[Any], Any],
    kind: Kind = "pomdp",
    criterion: CriterionKind = "finite",
    exact: bool = True,
    seed: int = 0,
    *,
    examples: int | None = None,
    tolerance: float = 1e-6,
    resolution: float | None = None,
    time_limit: float = 30.0,
    **options: Any,
) -> None:
    """Raise `AssertionError`, with the law and a small model, unless `solve` obeys every law.

    `solve(model)` returns the optimal value from `model.start`, a `(lower, upper)` pair, or a
    `Solution`. With `exact=False` the bounds need not meet, and a lone number is a lower bound.

    Args:
        examples: how many random models to try, after the fixed corner cases. By default 300,
            or 60 for a POMDP without a horizon.
        tolerance: the relative error that an exact answer may have.
        resolution: a further error forgiven at each step, for a solver that stops at a fixed
            threshold. It is multiplied by the largest reward if that is above 1. By default
            1e-11 with a horizon, and 1e-7 without. Pass 0 to demand the same accuracy at every
            scale and beside any penalty.
        time_limit: the CPU seconds after which one call counts as an endless loop.
        options: which models to make, as for `mdps` and `pomdps`; `terminal=True`, for example.
    """
    __tracebackhide__ = True
    endless_pomdp = kind == "pomdp" and criterion != "finite"
    usual: Keywords = {"discounts": (0.5, 0.0, 0.25, 0.75, 0.9)} if endless_pomdp else {}
    recipe = Recipe(kind, criterion, **usual | options)
    count = (60 if endless_pomdp else 300) if examples is None else examples
    valid_effort(solve, count, time_limit)
    if resolution is None:
        resolution = FINITE_RESOLUTION if criterion == "finite" else LIMIT_RESOLUTION
    if not (0 <= tolerance < 1 and 0 <= resolution < 1):
        raise ModelError("tolerance and resolution must be at least 0 and below 1")
    laws = SolverLaws(solve, criterion == "average", exact, tolerance, resolution, time_limit)
    search = Search(
        "The solver",
        simpler,
        lambda model: f"model = {model_code(model)}",
        laws.listed(hidden=kind == "pomdp"),
        admits=lambda model: _admits(recipe, model),
        every=5,
        advice=_advice,
    )
    traps = (model for model in corners(recipe) if _within(model, options))
    search.run(chain(traps, islice(_models(recipe, options, seed), count)))


def _models(recipe: Recipe, options: Keywords, seed: int) -> Iterator[Keywords]:
    """Mostly of the usual sizes, and now and then stretched one way, unless the user set sizes."""
    stretches: list[Keywords] = [
        {"max_states": 7, "max_actions": 2},
        {"max_states": 3, "max_actions": 5, "max_observations": 2},
        {"max_actions": 2, "max_observations": 5, "max_horizon": 8},
    ]
    pick = random.Random(seed).choice
    for stretch in cycle([{}] * 7 + stretches):
        stretched = replace(recipe, **stretch | options)
        while not _is_quick(model := stretched.draw(pick)):
            pass
        yield model


def _advice(model: Keywords) -> list[str]:
    largest = max(np.abs(model[name]).max() for name in REWARDS if name in model)
    if largest == 0 or 1e-4 < largest < 1e6:
        return []
    return ["If it is not meant for rewards of this size, pass extreme=False."]


def _is_quick(model: Keywords) -> bool:
    if "emission" not in model or "horizon" not in model:
        return True
    count, horizon = sizes(model), model["horizon"]
    actions, observations = count["action"], count["observation"] + ("terminal" in model)
    decisions = sum(observations**stage for stage in range(horizon))
    return (actions * observations) ** (horizon - 1) <= MOST_HISTORIES and bool(
        actions**decisions <= (2**15 if horizon == 4 else MOST_PLANS)
    )


def _within(model: Keywords, options: Keywords) -> bool:
    """Whether a corner case respects the limits that the user set."""
    found = {f"max_{noun}s": count for noun, count in sizes(model).items()}
    found["max_horizon"] = model.get("horizon", 0)
    discounted = "discount" in model and "discounts" in options
    fits = not discounted or min(options["discounts"]) <= model["discount"] <= max(
        options["discounts"]
    )
    return fits and all(count <= options.get(name, count) for name, count in found.items())


def _admits(recipe: Recipe, model: Keywords) -> bool:
    """Whether a shrunken model is still of the kind that the solver was said to handle."""
    if not is_sound(model):
        return False
    if recipe.unichain and not model["transition"][..., -1].all():
        return False
    if recipe.criterion != "total":
        return True
    if "terminal" not in model or not model["terminal"].any():
        return False
    arrays = Arrays.of(build(model))
    ends = np.isfinite(every_policy(arrays.counting_steps())).all(axis=1)
    if not recipe.endless:
        return bool(ends.all())
    may_end = (arrays.transition[0] @ arrays.terminal).T > 0
    return bool(ends.any() and (may_end | (arrays.reward[0] <= 0)).all())
