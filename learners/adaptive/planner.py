"""Finding a good rule within a budget.

The budget counts arithmetic, not seconds, and the random numbers are fixed. So the rule depends
on the family and the number of episodes alone.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.learners.adaptive.plan import plan_at, reachable_places
from beliefkit.learners.adaptive.points import RUNS_PER_POINT, visited_points
from beliefkit.learners.adaptive.rule import Rule, play
from beliefkit.learners.adaptive.stages import Episodes, episodes_of
from beliefkit.learners.episodic.information import Information, information_of
from beliefkit.learners.episodic.policies import policy_table
from beliefkit.learners.episodic.rules import IDPS
from beliefkit.learners.episodic.strategy import play_strategy
from beliefkit.learners.episodic.view import Analysis
from beliefkit.learners.learner import Batch, Record
from beliefkit.learners.task import Task

SEED = 0x5EED_0F_7B1A15

BACKUP_WORK = 6e9  # multiplications in one round of backups
POINTS = (32, 256)  # the fewest that are worth having, and the most that are needed
MOST_STORED = 20_000_000  # numbers in a plan's vectors
MOST_STAGES = 2_000  # that are planned or simulated, over all episodes

TRIAL_WORK = 3e8  # entries of the evidence read in simulating one rule
RUNS = (32, 4096)

Trial = Callable[[int, Batch], Record]  # plays that many episodes


def best_rule(task: Task, effort: float) -> Rule | None:
    """None if IDPS beats every rule that the budget can find."""
    family, episodes = task.shared(episodes_of), task.length or 1
    if not (family.shortfall[:, family.prior > 0].any()):
        return Rule(family, episodes)
    race = _Race.within(family, episodes, effort)
    patiences = [0, *(4**power for power in range(math.ceil(math.log(episodes, 4)) + 1))]
    rules = [Rule(family, episodes, patience) for patience in patiences]
    rules = [rules[race.winner([partial(play, rule) for rule in rules], share=0.5)]]
    if (planned := _with_plan(rules[0], effort)) is not None:
        rules.insert(0, planned)
    sketch = _Sketch(task.shared(policy_table), task.prior, task.family.groups, race.histories)
    trials = [*(partial(play, rule) for rule in rules), partial(play_strategy, IDPS(), sketch)]
    return [*rules, None][race.winner(trials)]


def _with_plan(rule: Rule, effort: float) -> Rule | None:
    """Plan at the beliefs that the rule leads to, and then at those that the plan leads to."""
    family = rule.family
    scan, places = _episode_work(family)
    longest = min(rule.episodes, max(MOST_STAGES // len(family.stages), 2))
    fewest, most = (math.ceil(count * min(effort, 1) ** 0.5) for count in POINTS)
    work, room = effort * BACKUP_WORK / scan, effort * MOST_STORED / (places * family.width)
    covered = int(min(longest, work / fewest**2, room / fewest))
    if covered < min(rule.episodes, 2):
        return None
    most = math.ceil(POINTS[1] * effort**0.5)
    count = int(min(most, math.sqrt(work / covered), room / covered))
    generator, plans = np.random.default_rng(SEED), []
    for size in (count // 2, count):
        points = visited_points(rule, covered, max(size, 2), generator)
        plans.append(plan_at(family, points, rule.episodes))
        rule = replace(rule, plan=min(plans, key=lambda plan: plan.regret))
    return rule


def _episode_work(family: Episodes) -> tuple[float, int]:
    """For one episode: the work for each point and vector, and how many places can be reached."""
    evidence, scan, places = family.usable, 0.0, 0
    for stage, live in zip((family.opening, *family.stages), reachable_places(family), strict=True):
        outcomes = evidence.first_outcome[stage.first_situation + stage.first_pair]
        entries = np.diff(evidence.first_entry[outcomes])
        work = (np.minimum(entries, np.diff(outcomes) * family.width) + 4 * np.diff(outcomes))[live]
        scan += work.sum() + RUNS_PER_POINT * work.mean() + live.sum() * family.width
        places += int(live.sum())
    return scan, places


@dataclass(frozen=True, eq=False)
class _Race:
    """Simulates rules with the same random numbers, and drops each once it is clearly behind."""

    prior: Floats
    episodes: int
    played: int  # of the episodes; the rest are taken to cost as much as the last few
    runs: int

    @classmethod
    def within(cls, family: Episodes, episodes: int, effort: float) -> "_Race":
        evidence, work = family.evidence, len(family.prior) ** 2 / 4
        for stage, live in zip(family.stages, reachable_places(family)[1:], strict=True):
            outcomes = evidence.first_outcome[stage.first_situation + stage.first_pair]
            reads = np.diff(evidence.first_entry[outcomes]) + np.diff(outcomes) * family.width
            work += reads[live].mean() + 50
        affordable = effort * TRIAL_WORK / work
        played = int(
            min(episodes, max(min(MOST_STAGES / len(family.stages), affordable / RUNS[0]), 4))
        )
        runs = max(int(min(affordable / played, effort * RUNS[1])), RUNS[0])
        return cls(family.prior, episodes, played, runs)

    @property
    def histories(self) -> int:
        """For each policy, so that weighing them costs IDPS about as much as a rule's trial."""
        return int(min(4 * TRIAL_WORK / (self.runs * self.played * len(self.prior) ** 2), 1000))

    def winner(self, trials: Sequence[Trial], share: float = 1.0) -> int:
        """The first that is within a standard error of the least regret."""
        alive, regrets = np.arange(len(trials)), np.zeros((len(trials), 0))
        for part in (1 / 8, 3 / 8, 1 / 2):
            batch = self._batch(max(int(part * share * self.runs), 8), regrets.shape[1])
            regrets = np.hstack([regrets, [self._regret(trials[each], batch) for each in alive]])
            behind = regrets - regrets[regrets.mean(axis=1).argmin()]
            lag, error = behind.mean(axis=1), behind.std(axis=1) / math.sqrt(behind.shape[1] - 1)
            winner, close = int(alive[np.argmax(lag <= error)]), lag <= 3 * error
            alive, regrets = alive[close], regrets[close]
            if len(alive) == 1:
                break
        return winner

    def _batch(self, size: int, done: int) -> Batch:
        truth = np.searchsorted(self.prior.cumsum()[:-1], (np.arange(size) + 0.5) / size)
        return Batch(truth.astype(np.int32), np.arange(done, done + size, dtype=np.int32), SEED)

    def _regret(self, trial: Trial, batch: Batch) -> Floats:
        regret = trial(self.played, batch).regret
        lately = np.diff(regret, prepend=0)[:, -(self.played + 3) // 4 :].mean(axis=1)
        return np.asarray(regret[:, -1] + (self.episodes - self.played) * lately)


@dataclass(frozen=True, eq=False, repr=False)
class _Sketch(Analysis):
    """Estimates information from so few histories that IDPS is cheap to simulate."""

    histories: int

    @cached_property
    def information(self) -> Information:
        return information_of(self.table, self.histories, self.histories)
