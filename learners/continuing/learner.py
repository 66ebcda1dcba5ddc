"""What all continuing learners share. One mind serves both an experiment and the field."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.criterion import valid_count
from beliefkit.framework.errors import ImpossibleObservation, ModelError
from beliefkit.framework.labels import show
from beliefkit.framework.sampling import streams
from beliefkit.framework.world import World, world_of
from beliefkit.learners.continuing.course import Course, complete, course_of
from beliefkit.learners.continuing.payoffs import payoffs_of
from beliefkit.learners.continuing.setting import Counts, Setting
from beliefkit.learners.continuing.truth import gaps_of
from beliefkit.learners.learner import (
    CHOICES,
    ENVIRONMENT,
    Agent,
    Batch,
    Learner,
    Player,
    Record,
    saved_array,
)
from beliefkit.learners.posterior import normalised
from beliefkit.learners.registry import name_of
from beliefkit.learners.task import Task, Unit

LARGEST = sys.float_info.max


class Mind(ABC):
    """An algorithm during one run. States and pairs are positions; rewards are as paid."""

    @abstractmethod
    def decide(self, state: int) -> int:
        """The pair to take."""

    @abstractmethod
    def learn(self, state: int, pair: int, reward: float, following: int) -> None: ...

    @abstractmethod
    def play(self, course: Course, until: int) -> None: ...

    @abstractmethod
    def progress(self) -> dict[str, Any]: ...

    @abstractmethod
    def resume(self, progress: Mapping[str, Any]) -> None: ...

    @property
    def log_weights(self) -> Floats:
        """[candidate]: the log posterior up to a constant, kept in place; or else empty."""
        return np.zeros(0)

    def admits(self, state: int, pair: int, reward: float, following: int) -> bool:
        """Whether the step is possible, as far as this mind knows."""
        return True


MindMaker: TypeAlias = Callable[[int], Mind]  # from a seed; picklable


class Kernels(NamedTuple):
    """Each takes the algorithm's arrays, then the arguments of the `Mind` method of its name."""

    decide: Callable[[Any, int], int]
    learn: Callable[[Any, int, int, float, int], None]
    play: Callable[[Any, Course, int], None]


class CompiledMind(Mind):
    """`arrays` has a `setting`, and a `memory` that holds all that must be saved.

    In a memory, 64-bit integers are counts and 32-bit integers are policies [..., state] of pairs.
    """

    def __init__(self, kernels: Kernels, arrays: Any) -> None:
        self.kernels, self.arrays = kernels, arrays

    def decide(self, state: int) -> int:
        return self.kernels.decide(self.arrays, state)

    def learn(self, state: int, pair: int, reward: float, following: int) -> None:
        self.kernels.learn(self.arrays, state, pair, reward, following)

    def play(self, course: Course, until: int) -> None:
        self.kernels.play(self.arrays, course, until)

    def progress(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in self.arrays.memory._asdict().items()}

    def resume(self, progress: Mapping[str, Any]) -> None:
        memory = self.arrays.memory
        saved = [saved_array(progress[name], like) for name, like in memory._asdict().items()]
        for name, array in zip(memory._fields, saved, strict=True):
            if not _is_sound(array, self.arrays.setting):
                raise ValueError(f"the saved {name} are out of range")
        for array, values in zip(memory, saved, strict=True):
            array[...] = values


def _is_sound(array: Any, setting: Setting) -> bool:
    if array.dtype == np.int32:
        return bool(((setting.first_pair[:-1] <= array) & (array < setting.first_pair[1:])).all())
    if array.dtype == np.int64:
        return bool((array >= 0).all())
    return not array.size or bool(np.isfinite(array.max()))


class ContinuingLearner(Learner):
    unit: ClassVar[Unit] = "steps"

    @abstractmethod
    def minds(self, task: Task) -> MindMaker:
        """Do the work that all runs share, and return what starts one."""

    def player(self, task: Task) -> Player:
        minds = self.minds(task)
        minds(0)  # a task that is too large is refused before it is solved
        worlds = [world_of(model) for model in task.models]
        if payoffs := task.shared(payoffs_of):
            worlds = [w._replace(reward=payoffs.of_entries(w.transition)) for w in worlds]
        return _Player(minds, worlds, task.shared(gaps_of), task.times)

    def agent(self, task: Task, seed: int) -> "ContinuingAgent":
        return ContinuingAgent(self, task, self.minds(task)(seed))


def run_seeds(batch: Batch, run: int) -> tuple[int, int]:
    """The environment's and the learner's."""
    environment, choices = (batch.generator(stream, run) for stream in (ENVIRONMENT, CHOICES))
    return int(environment.integers(2**63)), int(choices.integers(2**63))


@dataclass(frozen=True, eq=False)
class _Player:
    minds: MindMaker
    worlds: list[World]  # [candidate]
    gaps: Floats  # [candidate, pair]
    times: Counts

    def __call__(self, batch: Batch) -> Record:
        regrets, posteriors = zip(
            *map(partial(self._run, batch), range(len(batch.truth))), strict=True
        )
        return Record(np.array(regrets), np.array(posteriors))

    def _run(self, batch: Batch, run: int) -> tuple[Floats, Floats]:
        truth, (environment, choices) = batch.truth[run], run_seeds(batch, run)
        mind, random = self.minds(choices), streams(environment, 1)
        course = course_of(
            self.worlds[truth], self.gaps[truth], random, self.times, mind.log_weights
        )
        complete(course, mind.play)
        if not len(mind.log_weights):
            return course.regret[:-1], np.full(len(self.times), np.nan)
        return course.regret[:-1], np.exp(normalised(course.recorded_weights, 0.0)[:, truth])


class ContinuingAgent(Agent):
    """Ask `act()` what to do, and report every step to `update()`, whoever chose its action."""

    def __init__(self, learner: Learner, task: Task, mind: Mind) -> None:
        super().__init__(learner, task)
        self.mind = mind
        self.steps = 0  # how many have been reported
        model, table = task.models[0], task.models[0].table()
        self._states, self._actions = model.states, model.actions
        self._action, self._payoffs = table.action.tolist(), task.shared(payoffs_of)
        keys = zip(table.state.tolist(), self._action, strict=True)
        self._pairs = {key: pair for pair, key in enumerate(keys)}

    @property
    def posterior(self) -> Floats | None:
        """[candidate], or None for a learner that weighs no candidates."""
        logs = self.mind.log_weights
        return np.exp(normalised(logs, 0.0)) if len(logs) else None

    def act(self, state: Any) -> Any:
        return self._actions[self._action[self.mind.decide(self._states.position(state))]]

    def update(self, state: Any, action: Any, reward: float, next_state: Any) -> None:
        before, after = self._states.position(state), self._states.position(next_state)
        pair = self._pairs.get((before, self._actions.position(action)))
        if pair is None:
            raise ModelError(f"action {show(action)} is not allowed in state {show(state)}")
        reward = reward.item() if isinstance(reward, np.generic) else reward
        if not isinstance(reward, float | Real) or not abs(reward) <= LARGEST:
            raise ModelError(f"a reward must be a finite number, not {show(reward)}")
        shown = self._payoffs.of_step(pair, after) if self._payoffs else float(reward)
        step = (before, pair, shown, after)
        if not self.mind.admits(*step):
            paid = f" with the reward {shown:.12g}" * self.task.family.observe_rewards
            raise ImpossibleObservation(
                f"{show(action)} in state {show(state)} gives {show(next_state)}{paid} "
                f"under no candidate that is still in question"
            )
        self.mind.learn(*step)
        self.steps += 1

    def progress(self) -> dict[str, Any]:
        return {**self.mind.progress(), "steps": self.steps}

    def resume(self, progress: Mapping[str, Any]) -> None:
        steps = valid_count(progress["steps"], "the saved count of steps", least=0)
        self.mind.resume(progress)
        self.steps = steps

    def __repr__(self) -> str:
        return f"<{name_of(self.learner)} after {self.steps:,} steps>"
