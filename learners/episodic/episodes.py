"""Checking an episode that a user reports, and weighing it as evidence."""

import math
from numbers import Real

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
    steps = (_outcome(task, episode, stage) for stage in range(len(episode.actions)))
    outcomes = np.array([[_opening(task, episode), *steps]], np.int32)
    return np.asarray(log_likelihoods(task.shared(evidence_of), outcomes)[0])


def _opening(task: Task, episode: Episode) -> int:
    model = task.models[0]
    if model.kind == "pomdp" or episode.states is None:
        return START
    state = model.states.position(episode.states[0])
    if not task.shared(_start_differently):
        return START  # any one start stands for them all, and is no evidence
    outcome = find_outcome(task.shared(evidence_of), START, state, 0.0)
    if outcome < 0:
        raise ImpossibleObservation(f"no candidate can start in {show(episode.states[0])}")
    return outcome


def _outcome(task: Task, episode: Episode, stage: int) -> int:
    model, evidence = task.models[0], task.shared(evidence_of)
    place = model.actions.position(episode.actions[stage])
    step = f"at stage {stage}, {show(episode.actions[stage])}"
    if model.kind == "mdp" and episode.states is not None:
        before, seen = episode.states[stage : stage + 2]
        signal, step = model.states.position(seen), f"{step} in state {show(before)}"
        state, action = np.array([[model.states.position(before)], [place]], np.int32)
        place = int(model.table(stage).pairs(state, action)[0])
        if place < 0:
            raise ModelError(f"{step} is not allowed")
    else:
        seen = (episode.observations or ())[stage]
        signal = model.observations.position(seen)
    reward = 0.0 if episode.rewards is None else float(episode.rewards[stage])
    outcome = find_outcome(evidence, evidence.first_situation[stage] + place, signal, reward)
    if outcome < 0:
        paid = "" if episode.rewards is None else f" with the reward {reward:.12g}"
        raise ImpossibleObservation(f"{step} gives {show(seen)}{paid} under no candidate")
    return outcome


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
    seen = "states" if model.kind == "mdp" else "observations"
    if getattr(episode, seen) is None:
        raise ModelError(f"the candidates are {model.kind.upper()}s, so an episode needs {seen}=")
    if task.family.observe_rewards and episode.rewards is None and steps:
        raise ModelError("this family has observe_rewards=True, so an episode needs rewards=")
    if not task.family.observe_rewards and episode.rewards is not None:
        raise ModelError(
            "this family's learner sees no rewards: leave out rewards=, "
            "or declare the family with observe_rewards=True"
        )
    for reward in () if episode.rewards is None else episode.rewards:
        if not isinstance(reward, Real) or not math.isfinite(reward):
            raise ModelError(f"a reward must be a finite number, not {show(reward)}")
