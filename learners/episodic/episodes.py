"""Checking an episode that a user reports, and weighing it as evidence."""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.episode import Episode
from beliefkit.framework.errors import ImpossibleObservation, ModelError
from beliefkit.framework.labels import show
from beliefkit.framework.tabular import Tabular
from beliefkit.learners.episodic.evidence import (
    START,
    Evidence,
    alike,
    evidence_of,
    log_likelihoods,
)
from beliefkit.learners.task import Task

SINGLE_PRECISION = float(np.finfo(np.float32).eps)


def log_likelihood(task: Task, episode: Episode) -> Floats:
    """[candidate]. An episode may be cut short, and may come from any policy."""
    _check_shape(task, episode)
    evidence = task.shared(evidence_of)
    steps = [_opening(task, episode)]
    steps += (_step(task, episode, stage) for stage in range(len(episode.actions)))
    # The outcomes that fit a step are neighbours, so their entries serve as those of one outcome.
    ends = evidence.first_entry[[end for fits in steps for end in (fits.start, fits.stop)]]
    pooled = np.arange(0, len(ends), 2, dtype=np.int32)
    return np.asarray(log_likelihoods(evidence._replace(first_entry=ends), pooled[None])[0])


def _opening(task: Task, episode: Episode) -> range:
    model = task.models[0]
    if model.kind == "mdp" and episode.states is not None:
        state = model.states.position(episode.states[0])
        if task.shared(_start_differently):
            if fits := fitting_outcomes(task.shared(evidence_of), START, state, 0.0):
                return fits
            raise ImpossibleObservation(f"no candidate can start in {show(episode.states[0])}")
    return range(1)  # any one start stands for them all, and is no evidence


def _step(task: Task, episode: Episode, stage: int) -> range:
    model, evidence = task.models[0], task.shared(evidence_of)
    action = episode.actions[stage]
    if model.kind == "mdp" and episode.states is not None:
        before, seen = episode.states[stage : stage + 2]
        place, signal = _pair(model, stage, before, action), model.states.position(seen)
    else:
        seen = (episode.observations or ())[stage]
        place, signal = model.actions.position(action), model.observations.position(seen)
    reward = 0.0 if episode.rewards is None else float(episode.rewards[stage])
    situation = evidence.first_situation[stage] + place
    if fits := fitting_outcomes(evidence, situation, signal, reward):
        return fits
    step = f"at stage {stage}, {show(action)}"
    if model.kind == "mdp":
        step += f" in state {show(before)}"
    if not (others := _with_signal(evidence, situation, signal)):
        raise ImpossibleObservation(f"{step} gives {show(seen)} under no candidate")
    nearest = min(evidence.reward[others], key=lambda paid: abs(paid - reward))
    raise ImpossibleObservation(
        f"{step} gives {show(seen)} with the reward {reward:.12g} under no candidate; "
        f"the nearest reward is {nearest:.12g}"
    )


def _pair(model: Tabular, stage: int, state: Any, action: Any) -> int:
    table, place = model.table(stage), model.states.position(state)
    if table.unexplored is not None and table.unexplored[place]:
        raise model.unexplored_error(place, stage)
    if (pair := table.pair(place, model.actions.position(action))) < 0:
        raise ModelError(f"at stage {stage}, {show(action)} in state {show(state)} is not allowed")
    return pair


def fitting_outcomes(evidence: Evidence, situation: int, signal: int, reward: float) -> range:
    """Those with that signal and that reward, or else with any reward that rounds to it."""
    outcomes = _with_signal(evidence, situation, signal)
    paid = evidence.reward[outcomes.start : outcomes.stop]
    fits = alike(paid, reward, evidence.reward_noise)
    if not fits.any():
        fits = np.abs(paid - reward) <= _lost_in_writing(reward)
    found = fits.nonzero()[0]
    return outcomes[found[0] : found[-1] + 1] if len(found) else range(0)


def find_outcome(evidence: Evidence, situation: int, signal: int, reward: float) -> int:
    """The outcome that fits best, or -1 if none does."""
    fits = fitting_outcomes(evidence, situation, signal, reward)
    return min(fits, key=lambda outcome: abs(evidence.reward[outcome] - reward), default=-1)


def _with_signal(evidence: Evidence, situation: int, signal: int) -> range:
    first, end = evidence.first_outcome[situation : situation + 2].tolist()
    return range(*first + evidence.signal[first:end].searchsorted([signal, signal + 1]))


def _lost_in_writing(reward: float) -> float:
    """How far off a logged reward may be: half of its last digit, or single precision.

    Trailing zeros do not show in a float, so a log is taken to keep at least two decimals or else
    six digits, and never fewer than two digits: 7 may stand for 7.004, but not for 7.4.
    """
    if reward == 0:
        return 0.0
    written = Decimal(repr(float(reward)))
    leading, last = written.adjusted(), int(written.normalize().as_tuple().exponent)
    place = min(last, max(-2, leading - 5), leading - 1)
    return 0.5 * 10.0**place + SINGLE_PRECISION * abs(reward)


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
        if not isinstance(reward, Real | Decimal) or not math.isfinite(reward):
            raise ModelError(f"a reward must be a finite number, not {show(reward)}")
