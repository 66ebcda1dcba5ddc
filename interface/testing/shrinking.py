"""Edits that make a model smaller or rounder, the most drastic first.

Each edit strictly simplifies, so shrinking ends. Working on the model, and not on the random
choices behind it, removes a whole state in one step and also serves the fixed corner cases.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.testing.recipes import Keywords

# What each array's last axes stand for. A stage axis may come before them.
AXES = {
    "transition": ("action", "state", "state"),
    "emission": ("action", "state", "observation"),
    "reward": ("state", "action"),
    "allowed": ("state", "action"),
    "start": ("state",),
    "final_reward": ("state",),
    "terminal": ("state",),
}
DISTRIBUTIONS = ("start", "transition", "emission")
REWARDS = ("reward", "final_reward")


def simpler(model: Keywords) -> Iterator[Keywords]:
    for (edited,) in smaller([model]):
        yield edited
    yield from rounder(model)


def smaller(models: Sequence[Keywords]) -> Iterator[list[Keywords]]:
    """Edits to what a family's candidates must share, made to them all."""
    first = models[0]
    plain = (1.0, 0.5, 0.9, 0.99) if "horizon" in first else (0.5, 0.9, 0.99)
    if "discount" in first:
        for discount in _before(first["discount"], plain):
            if "horizon" in first or discount < first["discount"]:  # never harder to solve
                yield [model | {"discount": discount} for model in models]
    horizon = first.get("horizon", 1)
    for shorter in sorted({1, horizon // 2, horizon - 1} - {0, horizon}):
        yield [_at_stages(model, slice(shorter)) | {"horizon": shorter} for model in models]
    if first["reward"].ndim > len(AXES["reward"]):
        yield [_at_stages(model, 0) for model in models]
    for noun, count in sizes(first).items():
        for dropped in range(count if count > 1 else 0):
            kept = np.delete(np.arange(count), dropped)
            yield [selected(model, noun, kept) for model in models]
    for name in ("final_reward", "allowed", "terminal"):
        if name in first:
            yield [{key: part for key, part in model.items() if key != name} for model in models]


def rounder(model: Keywords) -> Iterator[Keywords]:
    """Edits to one model's numbers."""
    paid = [name for name in REWARDS if name in model]
    largest = max(np.abs(model[name]).max() for name in paid)
    if largest and not 1 <= largest <= 100:
        yield model | {name: _tidy(model[name] / largest) for name in paid}
    for name in paid:
        if np.count_nonzero(model[name]) > 1:
            yield model | {name: np.zeros_like(model[name])}
        for place in np.ndindex(model[name].shape):
            for number in _rounder_numbers(float(model[name][place])):
                yield model | {name: _with(model[name], place, number)}
    for name in (name for name in DISTRIBUTIONS if name in model):
        for place in np.ndindex(model[name].shape[:-1]):
            for row in _rounder_rows(model[name][place]):
                yield model | {name: _with(model[name], place, row)}


def is_sound(model: Keywords) -> bool:
    """Dropping an action may leave a state with none."""
    return "allowed" not in model or bool(model["allowed"].any(axis=-1).all())


def scaled(model: Keywords, factor: float) -> Keywords:
    return model | {name: factor * model[name] for name in REWARDS if name in model}


def sizes(model: Keywords) -> dict[str, int]:
    states, actions = model["reward"].shape[-2:]
    seen = {"observation": model["emission"].shape[-1]} if "emission" in model else {}
    return {"state": states, "action": actions, **seen}


def selected(model: Keywords, noun: str, kept: Any) -> Keywords:
    """Keep these states, actions or observations, in this order. The first gets the lost mass."""
    edited = dict(model)
    for name in AXES.keys() & model.keys():
        for axis, meaning in enumerate(AXES[name], start=-len(AXES[name])):
            if meaning != noun:
                continue
            whole, edited[name] = edited[name], np.take(edited[name], kept, axis)
            if name in DISTRIBUTIONS and axis == -1:
                edited[name][..., 0] += np.delete(whole, kept, axis).sum(axis)
    return edited


def _at_stages(model: Keywords, stages: int | slice) -> Keywords:
    staged = [name for name in AXES if name in model and model[name].ndim > len(AXES[name])]
    return model | {name: model[name][stages] for name in staged}


def _before(number: float, ladder: Sequence[float]) -> Sequence[float]:
    return ladder[: ladder.index(number)] if number in ladder else ladder


def _rounder_numbers(number: float) -> Sequence[float]:
    ladder = [0.0, 1.0, -1.0, 2.0, -2.0, *(float(f"{number:.{digits}g}") for digits in (1, 3, 12))]
    return list(dict.fromkeys(_before(number, ladder)))


def _rounder_rows(row: Floats) -> Iterator[Floats]:
    held = np.flatnonzero(row)
    certain = np.eye(len(row))
    if len(held) == 1:
        return
    yield from certain[held]
    for dropped in held if len(held) > 2 else ():
        yield _with(row, dropped, 0) + row[dropped] * certain[held[held != dropped][0]]
    if len(held) == 2 and row[held[0]] != 0.5:
        yield certain[held].mean(axis=0)
    if (_tidy(row) != row).any():
        yield _tidy(row)


def _tidy(array: Floats) -> Floats:
    """Without the last digits that arithmetic leaves behind."""
    return np.array([float(f"{number:.13g}") for number in array.flat]).reshape(array.shape)


def _with(array: Floats, place: Any, value: Any) -> Floats:
    edited = array.copy()
    edited[place] = value
    return edited
