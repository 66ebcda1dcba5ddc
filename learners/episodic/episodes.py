"""Checking an episode that a user reports, and weighing it as evidence."""

import math
from numbers import Real
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.episode import Episode
from beliefkit.framework.errors import ImpossibleObservation, ModelError
from beliefkit.framework.labels import show
from beliefkit.learners.episodic.evidence import (
    START,
    Evidence,
    alike,
    evidence_of,
    log_likelihoods,
)
from beliefkit.learners.task import Task

REPORTED_ROUNDING = 1e-9  # a reward that was written down has lost more digits than ours


def log_likelihood(task: Task, episode: Episode) -> Floats:
    """[candidate]. An episode may be cut short, and may come from any policy."""
    _check_shape(task, episode)
    model, evidence = task.models[0], task.shared(evidence_of)
    actions = [model.actions.position(action) for action in episode.actions]
    rewards = [0.0] * len(actions) if episode.rewards is None else list(episode.rewards)
    if model.kind == "mdp":
        space, seen = model.states, list(episode.states or ())
    else:
        space, seen = model.observations, [None, *(episode.observations or ())]
    signals = [space.position(label) for label in seen[model.kind == "pomdp" :]]
    outcomes = [START]
    if model.kind == "mdp":
        first, *signals = signals
        if task.shared(_start_differently):
            outcomes = [find_outcome(evidence, START, first, 0.0)]
        if outcomes[0] < 0:
            raise ImpossibleObservation(f"no candidate can start in {show(seen[0])}")
    for stage, (action, signal, reward) in enumerate(zip(actions, signals, rewards, strict=True)):
        place = action
        step = f"step {stage}: {show(model.actions[action])}"
        if model.kind == "mdp":
            step += f" in state {show(seen[stage])}"
            state = np.array([space.position(seen[stage])], np.int32)
            place = int(model.table(stage).pairs(state, np.array([action], np.int32))[0])
            if place < 0:
                raise ModelError(f"{step} is not allowed")
        situation = evidence.first_situation[stage] + place
        outcomes.append(find_outcome(evidence, situation, signal, reward))
        if outcomes[-1] < 0:
            paid = "" if episode.rewards is None else f" with the reward {reward:.12g}"
            raise ImpossibleObservation(
                f"{step} leads to {show(seen[stage + 1])}{paid} under no candidate"
            )
    return np.asarray(log_likelihoods(evidence, np.array([outcomes], np.int32))[0])


def find_outcome(evidence: Evidence, situation: int, signal: int, reward: float) -> int:
    """The outcome with that signal and, up to rounding, that reward; -1 if there is none."""
    outcomes = np.arange(*evidence.first_outcome[situation : situation + 2])
    outcomes = outcomes[evidence.signal[outcomes] == signal]
    if not len(outcomes):
        return -1
    nearest = int(outcomes[np.abs(evidence.reward[outcomes] - reward).argmin()])
    matches = alike(evidence.reward[nearest], reward, evidence.reward_noise, REPORTED_ROUNDING)
    return nearest if matches else -1


def _start_differently(task: Task) -> bool:
    first = task.models[0].start
    return not all(np.allclose(model.start, first, rtol=1e-12, atol=0) for model in task.models)


def _check_shape(task: Task, episode: Episode) -> None:
    if not isinstance(episode, Episode):
        raise ModelError(f"expected a bk.Episode, not {episode!r}")
    model, steps = task.models[0], len(episode.actions)
    if steps > (model.horizon or 0):
        raise ModelError(f"the episode has {steps} actions, and the horizon is {model.horizon}")
    if model.kind == "mdp":
        _check_count(episode.states, "states", steps + 1, steps)
    else:
        _check_count(episode.observations, "observations", steps, steps)
    if task.family.observe_rewards:
        _check_count(episode.rewards, "rewards", steps, steps)
    elif episode.rewards is not None:
        raise ModelError(
            "this family's learner sees no rewards: leave out rewards=, "
            "or declare the family with observe_rewards=True"
        )
    for reward in () if episode.rewards is None else episode.rewards:
        if not isinstance(reward, Real) or not math.isfinite(reward):
            raise ModelError(f"a reward must be a finite number, not {show(reward)}")


def _check_count(given: Any, name: str, wanted: int, steps: int) -> None:
    if (0 if given is None else len(given)) != wanted:
        has = "none" if given is None else len(given)
        raise ModelError(
            f"in this family an episode of {steps} actions needs {wanted} {name}, and it has {has}"
        )
