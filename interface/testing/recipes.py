"""Small models that lean towards the corners where algorithms break.

A recipe makes every choice through `pick`, with the simplest option first. Hypothesis supplies
`pick` for the strategies, and a seeded generator supplies it for the checks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, get_args

import numpy as np

from beliefkit.framework.arrays import Flags, Floats
from beliefkit.framework.criterion import CriterionKind
from beliefkit.framework.errors import ModelError
from beliefkit.framework.tabular import Tabular, TabularMDP, TabularPOMDP

Option = TypeVar("Option")
Kind: TypeAlias = Literal["mdp", "pomdp"]
Keywords: TypeAlias = dict[str, Any]  # for `TabularMDP` or `TabularPOMDP`

SPLITS = (
    (1.0,), (1.0,), (0.5, 0.5), (0.75, 0.25), (0.9, 0.1), (0.8, 0.2), (0.6, 0.4),
    (0.5, 0.25, 0.25), (0.5, 0.3, 0.2), (0.8, 0.1, 0.1), (0.4, 0.3, 0.2, 0.1),
)  # fmt: skip
RARE = (1e-3, 1e-5, 1e-7, 1e-10)
REWARDS = (0.0, 0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 5.0, -5.0, 10.0, -10.0, 0.5, 7.0)
SCALES = (1e-10, 1e-6, 1e-12, 1e6, 1e12)
DISCOUNTS = (0.5, 0.0, 0.25, 0.75, 0.9, 0.9, 0.95, 0.99)


class Pick(Protocol):
    def __call__(self, options: Sequence[Option], /) -> Option: ...


@dataclass(frozen=True)
class Recipe:
    """Which models to make. `mdps` explains the fields."""

    kind: Kind
    criterion: CriterionKind = "finite"
    max_states: int = 4
    max_actions: int = 3
    max_observations: int = 3
    max_horizon: int = 4
    discounts: Sequence[float] = DISCOUNTS
    terminal: bool = False
    barred: bool = False
    staged: bool = False
    endless: bool = False
    unichain: bool = False
    extreme: bool = True

    def __post_init__(self) -> None:
        for name, known in (("kind", get_args(Kind)), ("criterion", get_args(CriterionKind))):
            if (given := getattr(self, name)) not in known:
                raise ModelError(f"{name} must be one of {', '.join(known)}, not {given!r}")
        if self.kind == "pomdp" and (self.barred or self.endless or self.criterion == "average"):
            raise ModelError("barred actions, endless policies and average reward are for MDPs")
        if self.staged and self.criterion != "finite":
            raise ModelError("stages need criterion='finite'")
        if min(self.max_states, self.max_actions, self.max_observations, self.max_horizon) < 1:
            raise ModelError("every size limit must be 1 or more")
        if not (len(self.discounts) and all(0 <= discount < 1 for discount in self.discounts)):
            raise ModelError(f"discounts must be at least 0 and below 1, not {self.discounts!r}")

    def draw(self, pick: Pick) -> Keywords:
        states, actions = size(pick, self.max_states), size(pick, self.max_actions)
        observations = size(pick, self.max_observations) if self.kind == "pomdp" else 0
        model: Keywords = {}
        if self.criterion == "finite":
            model["horizon"] = size(pick, self.max_horizon)
            model["discount"] = pick((1.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.9, 0.9, 0.0))
        elif self.criterion == "discounted":
            model["discount"] = pick(self.discounts)
        ends = np.zeros(states, bool)
        if self.criterion == "total" or (self.terminal and pick((False, True, True))):
            ends[-1] = True
            ends[0] |= states > 2 and pick((False, False, False, True))
            model["terminal"] = ends
        stages = model["horizon"] if self.staged and pick((False, True, True)) else 0
        steps = [self.step(pick, ends, actions, observations) for _ in range(stages or 1)]
        for name, first in steps[0].items():
            model[name] = np.array([step[name] for step in steps]) if stages else first
        model["start"] = belief(pick, states, self.extreme)
        if self.criterion == "finite" and pick((False, True)):
            model["final_reward"] = numbers(pick, states)
        return self._with_reward_corner(pick, model)

    def step(self, pick: Pick, ends: Flags, actions: int, observations: int) -> Keywords:
        """The arrays of one stage."""
        states = len(ends)
        shape = pick(("any", "any", "any", "any", "periodic", "split", "onward"))
        transition = np.array([self._moves(pick, shape, states) for _ in range(actions)])
        step = {"transition": transition, "reward": numbers(pick, states, actions)}
        if pick((False, True) if observations else (False,)):  # it pays to know the state
            right = np.arange(states)[:, None] % actions == np.arange(actions)
            step["reward"] = np.where(right, 1, -1) * (np.abs(step["reward"]) + 1)
        if actions > 1 and pick((False,) * 7 + (True,)):  # a tie everywhere
            transition[-1], step["reward"][:, -1] = transition[0], step["reward"][:, 0]
        if observations:
            sensors = [self._sensor(pick, states, observations) for _ in range(actions)]
            step["emission"] = np.array(sensors)
        sure = np.zeros((states, actions), bool)  # allowed, and on a way to the end
        if self.barred or self.endless:
            sure[range(states), [pick(range(actions)) for _ in range(states)]] = True
        if self.barred:
            step["allowed"] = sure | numbers(pick, states, actions, among=(True, True, False))
        if self.criterion == "total":
            _lead_to_end(pick, transition, sure | (not self.endless))
        if self.unichain:
            step["transition"] = leaking(transition, 0.25)
        return step

    def _moves(self, pick: Pick, shape: str, states: int) -> Floats:
        """[state, next] for one action."""
        if shape == "any" and pick((False, False, False, True)):
            return np.eye(states)
        rare = self.extreme and self.criterion in ("finite", "discounted")
        rare = rare and pick((False,) * 7 + (True,))
        moves = np.zeros((states, states))
        for state in range(states):
            reach = {
                "any": range(states),
                "periodic": range((state + 1) % 2, states, 2) or range(1),
                "split": range(state % 2, states, 2),
                "onward": range(state, min(state + 2, states)),
            }[shape]
            moves[state, reach] = distribution(pick, len(reach), rare)
        return moves

    def _sensor(self, pick: Pick, states: int, observations: int) -> Floats:
        """[next, observation] for one action."""
        style = pick(("any", "any", "any", "noisy", "noisy", "perfect", "blind", "rare"))
        if style == "blind":
            return np.tile(distribution(pick, observations), (states, 1))
        if style in ("perfect", "noisy"):
            right = np.eye(observations)[np.arange(states) % observations]
            noise = 0.0 if style == "perfect" else pick((0.25, 0.1, 0.4))
            return np.asarray((1 - noise) * right + noise * np.roll(right, 1, axis=1))
        rare = self.extreme and style == "rare"
        return np.array([distribution(pick, observations, rare) for _ in range(states)])

    def _with_reward_corner(self, pick: Pick, model: Keywords) -> Keywords:
        corners = ("none",) * 6 + ("negative", "positive", "close")
        corner = pick(corners + ("scale", "scale", "penalty") * self.extreme)
        paid = [name for name in ("reward", "final_reward") if name in model]
        if corner in ("negative", "positive"):
            sign = -1 if corner == "negative" else 1
            model |= {name: sign * (np.abs(model[name]) + 1) for name in paid}
        elif corner == "close":
            model["reward"] = model["reward"] + pick((100.0, -100.0, 1e4, -1e4))
        elif corner == "scale":
            scale = pick(SCALES)
            model |= {name: scale * model[name] for name in paid}
        elif corner == "penalty":
            reward = model["reward"]
            reward.flat[pick(range(reward.size))] = -pick((1e3, 1e6, 1e12))
        if self.endless and self.criterion == "total":  # no loop may pay, or it is unbounded
            may_end = (model["transition"] @ model["terminal"]).T > 0
            model["reward"] = np.where(may_end, model["reward"], -np.abs(model["reward"]))
        return model

    def draw_family(self, pick: Pick, max_candidates: int) -> list[Keywords]:
        """Candidates that differ in some of their parts; two of them may be the same."""
        base = replace(self, extreme=False).draw(pick)
        parts = ["transition", "reward", "start"] + ["emission"] * (self.kind == "pomdp")
        varied = [part for part in parts if pick((part == "transition",) * 3 + (False, True))]
        candidates = [base]
        for _ in range(size(pick, max_candidates) - 1):
            candidates.append(base | {part: _redrawn(pick, base[part], part) for part in varied})
        return candidates


def build(keywords: Keywords) -> Tabular:
    return TabularPOMDP(**keywords) if "emission" in keywords else TabularMDP(**keywords)


def size(pick: Pick, most: int) -> int:
    """From 1 to `most`, and seldom 1."""
    return pick([1, *(count for count in range(2, most + 1) for _ in range(4))])


def numbers(pick: Pick, *shape: int, among: Sequence[Any] = REWARDS) -> Floats:
    return np.array([pick(among) for _ in range(math.prod(shape))]).reshape(shape)


def distribution(pick: Pick, count: int, rare: bool = False) -> Floats:
    """Round probabilities and zeros; if `rare`, often one tiny probability."""
    split = pick([split for split in SPLITS if len(split) <= count])
    if rare and len(split) > 1:
        chance = pick(RARE)
        split = (1 - chance, chance)
    vector, free = np.zeros(count), list(range(count))
    for probability in split:
        vector[free.pop(pick(range(len(free))))] = probability
    return vector


def belief(pick: Pick, count: int, extreme: bool = True) -> Floats:
    style = pick(("any", "any", "any", "uniform", "full", "full", "rare"))
    if style == "uniform":
        return np.full(count, 1 / count)
    if style == "full":
        weights = numbers(pick, count, among=(1.0, 2.0, 3.0, 5.0))
        return np.asarray(weights / weights.sum())
    return distribution(pick, count, extreme and style == "rare")


def leaking(transition: Floats, chance: float) -> Floats:
    """Every move may lead to the last state instead."""
    return np.asarray((1 - chance) * transition + chance * np.eye(transition.shape[-1])[-1])


def _lead_to_end(pick: Pick, transition: Floats, pairs: Flags) -> None:
    """Give each of these [state, action] pairs a chance of moving towards the last state."""
    states = transition.shape[-1]
    for state, action in np.argwhere(pairs[:-1]):
        row = transition[action, state]
        if not row[state + 1 :].any():
            share = pick((1.0, 0.5, 0.25, 0.1))
            row *= 1 - share
            row[pick(range(state + 1, states))] = share


def _redrawn(pick: Pick, array: Floats, part: str) -> Floats:
    """A copy with about half of its rows drawn afresh."""
    array = array.copy()
    for row in array.reshape(-1, array.shape[-1]):
        if pick((False, True)):
            row[:] = numbers(pick, len(row)) if part == "reward" else distribution(pick, len(row))
    return array
