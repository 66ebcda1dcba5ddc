"""One episode's policy in the field, which goes on learning as it is run."""

import copy
import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.belief import belief_vector
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ImpossibleObservation, ModelError
from beliefkit.framework.labels import show
from beliefkit.framework.policies.base import NOTHING, is_given
from beliefkit.learners.adaptive.rule import Rule, Runs
from beliefkit.learners.adaptive.stages import without_rewards
from beliefkit.learners.episodic.episodes import find_outcome, fitting_outcomes
from beliefkit.learners.episodic.evidence import START, Evidence, evidence_of
from beliefkit.learners.episodic.solutions import solutions_of
from beliefkit.learners.task import Task


@dataclass(frozen=True, eq=False, repr=False)
class AdaptivePolicy:
    """Its runs learn for themselves. The agent learns only from the episode that it is given."""

    task: Task
    rule: Rule
    episode: int
    posterior: Floats  # [candidate], before the episode

    @property
    def criterion(self) -> Criterion:
        return Criterion(self.task.family.horizon, self.task.family.discount)

    def start(self, belief: Any = None, stage: int = 0) -> "AdaptiveRun":
        """Begin a run, perhaps late, and in a POMDP perhaps with a belief about the state."""
        return AdaptiveRun(self, belief, self.criterion.layer(stage))

    def __repr__(self) -> str:
        return f"<AdaptivePolicy for episode {self.episode + 1:,} of {self.rule.episodes:,}>"


class AdaptiveRun:
    def __init__(self, policy: AdaptivePolicy, belief: Any, stage: int) -> None:
        self._task, self._model = policy.task, policy.task.models[0]
        self._known = self._task.shared(solutions_of)[0].policy
        self._runs = Runs(policy.rule, policy.episode, policy.posterior[None])
        self._first_stage = stage
        self._advised: int | None = None
        if self._model.kind == "pomdp":
            self._runs.observe(np.array([START], np.int32), self._task.shared(_blind))
            self._runs.stage = stage
            if belief is not None:
                states = belief_vector(self._model, belief)
                self._known.require_explored(states, stage)
                weights = self._runs.beliefs.reshape(-1, len(states)).sum(axis=1)
                self._runs.beliefs = np.outer(weights, states).reshape(1, -1)

    @property
    def posterior(self) -> Floats:
        """[candidate]: what the last advice was based on."""
        return np.asarray(self._runs.beliefs.reshape(len(self._task.models), -1).sum(axis=1))

    def act(self, seen: Any = NOTHING, taken: Any = NOTHING, reward: float | None = None) -> Any:
        """The next action, given the state (MDP) or the last step's observation (POMDP).

        `taken` is what was really done, if the last advice was not followed. The last step's
        `reward` counts only in an MDP family whose rewards are observed.
        """
        actions = self._model.actions
        if self._advised is not None:
            action = actions.position(taken) if is_given(taken, actions) else self._advised
            self._runs = self._after(action, seen, reward)
        elif self._model.kind == "mdp":
            self._begin_in(self._position(seen))
        elif is_given(seen, self._model.observations) or is_given(taken, actions):
            raise ModelError("the first act() of a run has nothing to report: call it bare")
        self._advised = int(self._runs.decide()[0][0])
        return actions[self._advised]

    def _position(self, seen: Any) -> int:
        space = self._model.observations or self._model.states
        if seen is NOTHING:
            raise ModelError(f"give act() the {space.noun} that was seen")
        return space.position(seen)

    def _begin_in(self, state: int) -> None:
        self._known.require_explored(np.arange(len(self._model.states)) == state, self._first_stage)
        evidence = self._task.shared(_blind)
        if self._first_stage == 0 and (outcome := find_outcome(evidence, START, state, 0.0)) >= 0:
            self._runs.observe(np.array([outcome], np.int32), evidence)
        self._runs.stage, self._runs.places = self._first_stage, np.array([state], np.int32)

    def _after(self, action: int, seen: Any, reward: float | None) -> Runs:
        """The next stage's runs, leaving these as they are in case of an error."""
        runs, signal = copy.copy(self._runs), self._position(seen)
        if runs.stage + 1 == self._model.horizon:
            raise self._known.over_error()
        step = f"step {runs.stage}: {show(self._model.actions[action])}"
        if (situation := int(runs.situations(np.array([action], np.int32))[0])) < 0:
            state = show(self._model.states[runs.places[0]])
            raise ModelError(f"{step} in state {state} is not allowed")
        evidence, paid = self._task.shared(_blind), ""
        outcome = find_outcome(evidence, situation, signal, 0.0)
        if reward is not None and self._task.family.observe_rewards and self._model.kind == "mdp":
            if not isinstance(reward, Real) or not math.isfinite(reward):
                raise ModelError(f"a reward must be a finite number, not {show(reward)}")
            fits = fitting_outcomes(self._task.shared(evidence_of), situation, signal, reward)
            # A reward that was rounded so far that several fit is left to the agent's update.
            if len(fits) < 2:
                evidence, outcome = self._task.shared(evidence_of), max(fits, default=-1)
                paid = f" with the reward {reward:.12g}"
        if outcome >= 0:
            runs.observe(np.array([outcome], np.int32), evidence)
        if outcome < 0 or not runs.beliefs.any():
            raise ImpossibleObservation(
                f"after what this run has seen, {step} leads to {show(seen)}{paid} "
                f"under no candidate"
            )
        return runs


def _blind(task: Task) -> Evidence:
    return without_rewards(task.shared(evidence_of))[0]
