"""Traps that chance would set too seldom. Every check of a solver begins with them."""

from collections.abc import Iterator

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.testing.recipes import Keywords, Recipe, leaking


def corners(recipe: Recipe) -> Iterator[Keywords]:
    hidden = recipe.kind == "pomdp"
    for scale in (1.0, 1e-9, 1e12) if recipe.extreme else (1.0,):
        yield _posed(recipe, _tiger(scale), horizon=3, discount=0.75)
    yield _posed(recipe, _hedge(), horizon=2, discount=0.5)
    yield _posed(recipe, _choice(1.0, 1.0001), horizon=2, discount=0.5)
    if recipe.extreme:
        yield _posed(recipe, _choice(1e-6, 1.5e-6), horizon=2, discount=0.5)
        yield _posed(recipe, _choice(1e-10, 2e-10), horizon=2, discount=0.5)
        yield _posed(recipe, _choice(-2e15, -1e15), horizon=2, discount=0.5)
    yield _posed(recipe, _corridor(5 if hidden else 10), horizon=7 if hidden else 12, discount=0.9)
    yield _posed(recipe, _choice(1.0), horizon=120, discount=0.99)
    if recipe.extreme and recipe.criterion != "average":
        for chance in (1e-3, 1e-6, 1e-10):
            yield _posed(recipe, _lottery(chance), horizon=2, discount=0.5)
            unlikely_start = {"start": np.array([1 - chance, chance, 0])}
            yield _posed(recipe, _lottery(chance) | unlikely_start, horizon=1, discount=0.5)
    if not hidden:
        yield _posed(recipe, _sticky(0.01), horizon=60, discount=0.99)
        yield _posed(recipe, _sticky(0.001), horizon=1500, discount=0.999)


def _tiger(scale: float) -> Keywords:
    """Information is worth paying for, and the best plan at the start is best at no corner."""
    reset = np.full((2, 2), 0.5)
    return {
        "transition": np.array([np.eye(2), reset, reset]),
        "emission": np.array([[[0.9, 0.1], [0.2, 0.8]], reset, reset]),
        "reward": scale * np.array([[-1.0, 10, -20], [-1, -30, 10]]),
        "start": np.array([0.4, 0.6]),
    }


def _hedge() -> Keywords:
    """The best action wins by little, and only in a sliver of beliefs that no grid would hit."""
    return {
        "transition": np.array([np.eye(2)] * 3),
        "reward": np.array([[0.5858, -0.5858, 1e-4], [-0.4142, 0.4142, 1e-4]]),
        "start": np.array([0.4142, 0.5858]),
    }


def _corridor(length: int) -> Keywords:
    """News of the prize travels one state per sweep, so for long nothing seems to change."""
    onward = np.eye(length)[np.minimum(np.arange(length) + 1, length - 1)]
    reward = np.zeros((length, 2))
    reward[:, 0], reward[-1] = 1, 20
    return {"transition": np.array([np.eye(length), onward]), "reward": reward}


def _choice(*rewards: float) -> Keywords:
    """One state, and so nothing but rewards to tell apart and to add up."""
    return {"transition": np.ones((len(rewards), 1, 1)), "reward": np.array([rewards])}


def _lottery(chance: float) -> Keywords:
    """Much of the value lies behind a rare move, and the rare observation that tells of it."""
    moves = np.array([[1 - chance, chance / 2, chance / 2], [0, 1, 0], [0, 0, 1]])
    return {
        "transition": np.array([moves, moves]),
        "emission": np.array([np.eye(3), np.eye(3)]),
        "reward": np.array([[1, 1], [4 / chance, 0], [0, 4 / chance]]),
    }


def _sticky(chance: float) -> Keywords:
    """Slow mixing: each sweep changes little, and the patient action wins only in the end."""
    patient = np.array([[1 - chance, chance], [0, 1]])
    return {
        "transition": np.array([np.eye(2)[[0, 0]], patient]),
        "reward": np.array([[1.0, 0], [0, 5]]),
    }


def _posed(recipe: Recipe, model: Keywords, horizon: int, discount: float) -> Keywords:
    states, actions = model["reward"].shape
    model = {"start": np.eye(states)[0], "emission": np.ones((actions, states, 1))} | model
    if recipe.kind == "mdp":
        del model["emission"]
    if recipe.criterion == "finite":
        model["horizon"] = horizon
    elif recipe.criterion == "discounted":
        model["discount"] = discount
    elif recipe.criterion == "total":
        model = _ending(model, 1 - discount)
    if recipe.unichain:
        model["transition"] = leaking(model["transition"], 1 - discount)
    return model


def _ending(model: Keywords, chance: float) -> Keywords:
    """The same values without a discount: every step may lead to a new, terminal state."""

    def padded(name: str, *widths: int) -> Floats:
        return np.pad(model[name], [(0, width) for width in widths])

    transition = padded("transition", 0, 1, 1)
    transition[:, -1, -1] = 1
    ending = {
        "transition": leaking(transition, chance),
        "reward": padded("reward", 1, 0),
        "start": padded("start", 1),
        "terminal": np.arange(len(model["start"]) + 1) == len(model["start"]),
    }
    if "emission" in model:
        ending["emission"] = np.pad(model["emission"], [(0, 0), (0, 1), (0, 0)], mode="edge")
    return ending
