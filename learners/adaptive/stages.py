"""An episode as seen by a learner who plans with its beliefs.

The learner knows its *place*: the state in an MDP, and nothing in a POMDP. Its *belief* weighs
what is hidden: the candidate, and in a POMDP the state as well, at candidate * states + state.
Episodes start and end in place 0.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, starts
from beliefkit.framework.kernels import kernel
from beliefkit.learners.adaptive.optimum import Optimum, highest, optimum_of, step_rewards
from beliefkit.learners.episodic.evidence import START, Evidence, advance, evidence_of
from beliefkit.learners.episodic.policies import policy_table
from beliefkit.learners.episodic.solutions import solutions_of
from beliefkit.learners.task import Task


class Stage(NamedTuple):
    first_pair: Indices  # [place + 1]
    action: Indices  # [pair]
    first_situation: int  # of the evidence; add the pair
    next_place: Indices  # [outcome]
    reward: Floats  # [pair, hidden]: expected, with the final reward in the last stage
    worth: float  # of a unit of this stage's reward, at the start of the episode


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """A family, in arrays alone."""

    prior: Floats  # [candidate]
    best_return: Floats  # [candidate]
    shortfall: Floats  # [policy, candidate]: the regret of an episode under a candidate's policy
    actions: int
    sees_state: bool
    evidence: Evidence  # all that is known once the episode is over
    usable: Evidence  # what may be acted on before then
    usable_outcome: Indices  # [outcome of `evidence`] -> outcome of `usable`
    opening: Stage  # the draw of the first state
    stages: tuple[Stage, ...]
    optimum: tuple[Optimum, ...]  # [stage + 1]
    optimum_is_exact: bool

    @property
    def width(self) -> int:
        """The length of a belief."""
        return self.evidence.candidates * self.evidence.hidden

    def regrets(self, stage: int, places: Indices, beliefs: Floats) -> Floats:
        """[run, action, candidate]: V* − Q*, times the candidate's weight. NaN where barred."""
        step, now, later = self.stages[stage], self.optimum[stage], self.optimum[stage + 1]
        return _regrets(self.usable, step, now, later, self.actions, places, beliefs)


def episodes_of(task: Task) -> Episodes:
    models, evidence = task.models, task.shared(evidence_of)
    policies = task.shared(policy_table)
    first, horizon = models[0], task.family.horizon or 0
    hidden = first.kind == "pomdp"
    usable, usable_outcome = evidence, np.arange(len(evidence.signal), dtype=np.int32)
    if hidden:
        usable, usable_outcome = without_rewards(evidence)
    nowhere = np.zeros_like(usable.signal)
    onward = nowhere if hidden else usable.signal
    staged = any(model.staged for model in models)

    @cache
    def rewards(stage: int) -> Floats:
        parts = [step_rewards(model, stage).reshape(evidence.hidden, -1).T for model in models]
        return np.ascontiguousarray(np.hstack(parts))

    def stage_at(n: int) -> Stage:
        table, last = first.table(n), n + 1 == horizon
        reward = rewards(n if staged or last else 0)
        return Stage(
            first_pair=table.first_pair[:2] if hidden else table.first_pair,
            action=table.action[: len(reward)],
            first_situation=int(evidence.first_situation[n]),
            next_place=nowhere if last else onward,
            reward=reward,
            worth=first.discount**n,
        )

    nothing = np.zeros((1, len(models) * evidence.hidden))
    optimum, is_exact = optimum_of(task.shared(solutions_of))
    return Episodes(
        prior=np.array(task.prior),
        best_return=policies.best,
        shortfall=policies.regret,
        actions=len(first.actions),
        sees_state=not hidden,
        evidence=evidence,
        usable=usable,
        usable_outcome=usable_outcome,
        opening=Stage(starts([1]), np.zeros(1, np.int32), START, onward, nothing, 1.0),
        stages=tuple(map(stage_at, range(horizon))),
        optimum=tuple(optimum),
        optimum_is_exact=is_exact,
    )


def without_rewards(evidence: Evidence) -> tuple[Evidence, Indices]:
    """Merge the outcomes that differ only in their reward, and say where each one went."""
    opens = np.diff(evidence.signal, prepend=-1) != 0
    opens[evidence.first_outcome[:-1]] = True
    merged = np.cumsum(opens, dtype=np.int32) - np.int32(1)
    blind = evidence._replace(
        first_outcome=starts(opens)[evidence.first_outcome],
        signal=evidence.signal[opens],
        reward=np.zeros(opens.sum()),
        first_entry=evidence.first_entry[np.append(opens, True)],
        outcome=merged[evidence.outcome],
    )
    return blind, merged


@kernel
def _regrets(
    evidence: Evidence,
    stage: Stage,
    now: Optimum,
    later: Optimum,
    actions: int,
    places: Indices,
    beliefs: Floats,
) -> Floats:
    candidates, states = evidence.candidates, evidence.hidden
    regrets = np.full((len(places), actions, candidates), np.nan)
    after, best = np.empty(candidates * states), np.empty(candidates)
    for run in range(len(places)):
        belief = beliefs[run]
        for k in range(candidates):
            best[k] = -np.inf
        for pair in range(stage.first_pair[places[run]], stage.first_pair[places[run] + 1]):
            value = regrets[run, stage.action[pair]]
            for k in range(candidates):
                value[k] = 0.0
                for hidden in range(k * states, (k + 1) * states):
                    value[k] += stage.worth * stage.reward[pair, hidden] * belief[hidden]
            situation = stage.first_situation + pair
            first, last = evidence.first_outcome[situation], evidence.first_outcome[situation + 1]
            for outcome in range(first, last):
                group = stage.next_place[outcome] * candidates
                if states == 1:
                    for e in range(
                        evidence.first_entry[outcome], evidence.first_entry[outcome + 1]
                    ):
                        k = evidence.source[e]
                        value[k] += (
                            evidence.probability[e] * belief[k] * later.vectors[group + k, 0]
                        )
                else:
                    advance(evidence, outcome, belief, after)
                    for k in range(candidates):
                        value[k] += highest(later, k, after)
            for k in range(candidates):
                best[k] = max(best[k], value[k])
        for k in range(candidates):
            # Where a POMDP's vectors are not exact, measuring from them keeps the mean right.
            if states > 1 and abs(highest(now, k, belief) - best[k]) > 1e-12 * abs(best[k]):
                best[k] = highest(now, k, belief)
            for action in range(actions):
                regrets[run, action, k] = best[k] - regrets[run, action, k]
    return regrets
