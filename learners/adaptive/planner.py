"""Finding a good rule within a budget.

The budget counts arithmetic, not seconds, and the random numbers are fixed. So the rule depends
on the family, the prior and the number of episodes alone.
"""

import math
from dataclasses import replace

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.learners.adaptive.plan import plan_at, reachable_places
from beliefkit.learners.adaptive.points import RUNS_PER_POINT, visited_points
from beliefkit.learners.adaptive.race import MOST_STAGES, SEED, Race
from beliefkit.learners.adaptive.rule import Rule
from beliefkit.learners.adaptive.stages import Episodes, episodes_of
from beliefkit.learners.task import Task

WORK = 1.6e10  # multiplications in one round of backups
FEWEST_POINTS, MOST_POINTS = 32, 320
MOST_STORED = 20_000_000  # numbers in a plan's vectors


def best_rule(task: Task, prior: Floats, effort: float) -> Rule | None:
    """None if IDPS beats every rule that the budget can find."""
    family, episodes = replace(task.shared(episodes_of), prior=np.array(prior)), task.length or 1
    if np.count_nonzero(family.prior) == 1:
        return Rule(family, episodes)
    race = Race.within(family, episodes, effort)
    patiences = [0, *(4**power for power in range(math.ceil(math.log2(episodes) / 2) + 1))]
    rules = [Rule(family, episodes, patience) for patience in patiences]
    rules = [rules[race.winner([race.trial(rule) for rule in rules], share=0.5)]]
    if (planned := _with_plan(rules[0], effort)) is not None:
        rules.insert(0, planned)
    return [*rules, None][race.winner([*map(race.trial, rules), race.idps_trial(task)])]


def _with_plan(rule: Rule, effort: float) -> Rule | None:
    """Plan at the beliefs that the rule leads to, and then at those that the plan leads to."""
    family = rule.family
    scan, places = _episode_work(family)
    longest = min(rule.episodes, max(MOST_STAGES // len(family.stages), 2))
    work, room = effort * WORK / scan, effort * MOST_STORED / (places * family.width)
    covered = int(min(longest, work / FEWEST_POINTS**2, room / FEWEST_POINTS))
    if covered < min(rule.episodes, 2):
        return None
    count = int(min(MOST_POINTS * math.sqrt(effort), math.sqrt(work / covered), room / covered))
    generator, plans = np.random.default_rng(SEED), []
    for size in (count // 2, count):
        points = visited_points(rule, covered, max(size, FEWEST_POINTS // 2), generator)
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
