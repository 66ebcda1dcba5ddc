"""Finding a good way to learn, within a budget.

The budget counts arithmetic, not seconds, and the random numbers are fixed. So the result depends
on the family, the prior and the number of episodes alone.
"""

import math
from dataclasses import replace

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.learners.adaptive.bamdp import BAMDP, bamdp
from beliefkit.learners.adaptive.belief_points import RUNS_PER_POINT, sample_points
from beliefkit.learners.adaptive.lookahead import Lookahead
from beliefkit.learners.adaptive.racing import MOST_STAGES, SEED, Race
from beliefkit.learners.adaptive.value_iteration import value_iteration
from beliefkit.learners.task import Task

WORK = 1.6e10  # multiplications in one round of backups, at worst
OUTCOME_OVERHEAD = 4  # the cost of comparing a vector with the best, in multiplications
FEWEST_POINTS, MOST_POINTS = 32, 320  # at each stage
POINTS_PER_CANDIDATE = 24  # more would tighten a plan's bound, but hardly change its actions
MOST_STORED = 20_000_000  # numbers in a plan's vectors


def best_lookahead(task: Task, prior: Floats, effort: float) -> Lookahead | None:
    """None if IDPS beats every lookahead that the budget can find."""
    problem, episodes = replace(task.shared(bamdp), prior=np.array(prior)), task.length or 1
    if np.count_nonzero(prior) == 1:
        return Lookahead(problem, episodes)
    race = Race.within_budget(problem, episodes, effort)
    patiences = [0, 1]
    while patiences[-1] < episodes:
        patiences.append(4 * patiences[-1])
    by_price = [Lookahead(problem, episodes, patience) for patience in patiences]
    priced = by_price[race.winner([race.entrant(each) for each in by_price], share=0.5)]
    planned = _with_plan(priced, effort)
    finalists = [priced] if planned is None else [planned, priced]
    winner = race.winner([*map(race.entrant, finalists), race.idps_entrant(task)])
    return finalists[winner] if winner < len(finalists) else None


def _with_plan(lookahead: Lookahead, effort: float) -> Lookahead | None:
    """Plan at the beliefs that it leads to, and then at those that the plan leads to."""
    problem, episodes = lookahead.problem, lookahead.episodes
    covered, count = _affordable_plan(problem, episodes, effort)
    if covered < min(episodes, 2):
        return None
    generator, plans = np.random.default_rng(SEED), []
    for size in (count // 2, count):
        points = sample_points(lookahead, covered, size, generator)
        plans.append(value_iteration(problem, points, episodes))
        lookahead = replace(lookahead, plan=min(plans, key=lambda plan: plan.regret))
    return lookahead


def _affordable_plan(problem: BAMDP, episodes: int, effort: float) -> tuple[int, int]:
    """How many episodes a plan can cover, and with how many points at each stage.

    There are as many vectors as points, so work grows with the square of that number.
    """
    joint = problem.immediate
    unit_work, states = 0.0, 0  # in one episode: the work for a point and a vector, and the states
    for stage in (problem.opening, *problem.stages):
        first_outcome = joint.first_outcome[stage.first_situation + stage.first_pair]
        outcomes, entries = np.diff(first_outcome), np.diff(joint.first_entry[first_outcome])
        by_state = np.minimum(entries, outcomes * joint.belief_size) + OUTCOME_OVERHEAD * outcomes
        by_state = by_state[stage.reachable]
        unit_work += (by_state + joint.belief_size).sum() + RUNS_PER_POINT * by_state.mean()
        states += len(by_state)
    work = effort * WORK / unit_work  # episodes * points²
    room = effort * MOST_STORED / (states * joint.belief_size)  # episodes * points
    longest = min(episodes, max(MOST_STAGES // len(problem.stages), 2))
    covered = int(min(longest, work / FEWEST_POINTS**2, room / FEWEST_POINTS))
    useful = min(POINTS_PER_CANDIDATE * len(problem.prior), MOST_POINTS) * math.sqrt(effort)
    count = min(useful, math.sqrt(work / max(covered, 1)), room / max(covered, 1))
    return covered, max(int(count), FEWEST_POINTS)
