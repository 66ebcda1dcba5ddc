"""Continuing learners in plain Python."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, owners
from beliefkit.framework.errors import ModelError
from beliefkit.learners.continuing.course import Course, advance
from beliefkit.learners.continuing.learner import ContinuingLearner, Mind, MindMaker
from beliefkit.learners.continuing.setting import Setting, setting_of
from beliefkit.learners.registry import name_of
from beliefkit.learners.task import Task

_OWN = "run."  # sets the strategy's names apart from the rest of a snapshot


class Run(SimpleNamespace):
    """What a strategy is told. It keeps what it learns here too, as further attributes."""

    allowed: Flags  # [state, action]
    reward: Floats  # [state, action], scaled to [0, 1]; 1 where it is unknown, -inf where barred
    random: np.random.Generator
    steps: int  # how many have been taken


class ContinuingStrategy(ContinuingLearner):
    """Subclass this, with any settings as fields. States and actions are positions, from 0."""

    def start(self, run: Run) -> None:
        """Put what is to be learnt on `run`. Arrays and numbers can be saved."""

    @abstractmethod
    def act(self, run: Run, state: int) -> int:
        """An allowed action."""

    def update(self, run: Run, state: int, action: int, reward: float, next_state: int) -> None:
        """Learn from a step, whose reward is scaled as `run.reward` is."""

    def minds(self, task: Task) -> MindMaker:
        return partial(_PythonMind, self, setting_of(task))


class _PythonMind(Mind):
    def __init__(self, strategy: ContinuingStrategy, setting: Setting, seed: int) -> None:
        self.strategy, self.setting = strategy, setting
        self.pair = np.full((len(setting.first_pair) - 1, setting.actions), -1)
        self.pair[owners(setting.first_pair), setting.action] = np.arange(len(setting.action))
        reward = np.where(self.pair >= 0, setting.reward[self.pair], -np.inf)
        random = np.random.default_rng(seed)
        self.run = Run(allowed=self.pair >= 0, reward=reward, random=random, steps=0)
        strategy.start(self.run)

    def decide(self, state: int) -> int:
        action: Any = self.strategy.act(self.run, int(state))
        listed = isinstance(action, int | Integral) and 0 <= int(action) < self.setting.actions
        if not listed or (pair := int(self.pair[state, int(action)])) < 0:
            raise ModelError(
                f"{name_of(self.strategy)} chose {action!r} in the state at position {state}, "
                f"where the allowed actions are at {np.flatnonzero(self.pair[state] >= 0).tolist()}"
            )
        return pair

    def learn(self, state: int, pair: int, reward: float, following: int) -> None:
        action, paid = (
            int(self.setting.action[pair]),
            (reward - self.setting.low) / self.setting.span,
        )
        self.strategy.update(self.run, int(state), action, float(paid), int(following))
        self.run.steps += 1

    def play(self, course: Course, until: int) -> None:
        advance(_PythonMind.decide, _PythonMind.learn, self, course, until)

    def progress(self) -> dict[str, Any]:
        progress: dict[str, Any] = {"random": self.run.random.bit_generator.state}
        for name, value in vars(self.run).items():
            plain = value.item() if isinstance(value, np.generic) else copy.copy(value)
            if isinstance(plain, np.ndarray | int | float | str | None):
                progress[_OWN + name] = plain
            elif name != "random":
                raise ModelError(
                    f"{name_of(self.strategy)} keeps a {type(value).__name__} in run.{name}, "
                    f"and only arrays, numbers, text and None can be saved"
                )
        return progress

    def resume(self, progress: Mapping[str, Any]) -> None:
        self.run.random.bit_generator.state = progress["random"]
        for name, value in progress.items():
            if name.startswith(_OWN):
                setattr(self.run, name.removeprefix(_OWN), copy.copy(value))
