"""The beliefs at which to plan: a spread of those that a learner comes to hold."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.learners.adaptive.rule import TRACE, Rule, Runs, least_regret, play_episode
from beliefkit.learners.episodic.environment import Environment
from beliefkit.learners.episodic.histories import merged
from beliefkit.learners.posterior import logarithm

RUNS_PER_POINT = 3
CELLS = (4, 16, 64, 256, 65_536)  # along the root of each probability, from coarse to fine


def visited_points(
    rule: Rule, episodes: int, count: int, generator: np.random.Generator
) -> list[list[Floats]]:
    """For each episode, at most `count` beliefs at its opening and at each stage.

    Most runs start from the prior and follow the rule. Some stray from it, to find what it misses,
    and some start out knowing more, as a learner with past data does. Between episodes the runs
    are resampled in favour of those with regret at stake, since only there does a plan matter.
    """
    family, runs = rule.family, RUNS_PER_POINT * count
    likeliest = np.argsort(-family.prior, kind="stable")[: count // 2]
    certain = 1.0 * (np.arange(len(family.prior)) == likeliest[:, None])
    doubtful = np.tile(family.prior, (runs - len(certain), 1))
    doubtful[3::4] *= generator.random(doubtful[3::4].shape) ** 4
    doubtful /= doubtful.sum(axis=1, keepdims=True)
    straying = generator.random(runs) ** 2 * (np.arange(runs) % 2)
    points: list[list[Floats]] = []

    def act(now: Runs) -> Indices:
        points[-1].append(_spread(now.beliefs, count))
        actions, regrets = now.decide()
        lots = generator.random(regrets.shape[:2]) + np.isnan(regrets[:, :, 0])
        strays = generator.random(runs) < straying / (1 + now.episode)
        return np.where(strays, lots.argmin(axis=1), actions).astype(np.int32)

    favour = np.ones(len(doubtful))
    for episode in range(episodes):
        posterior = np.vstack([certain, doubtful])
        truth = (posterior.cumsum(axis=1)[:, :-1] <= generator.random((runs, 1))).sum(axis=1)
        environment = Environment(family.evidence, truth.astype(np.int32), generator)
        points.append([_spread(Runs(rule, episode, posterior).beliefs, count)])
        logs = play_episode(rule, episode, logarithm(posterior), environment, act)
        doubtful = np.exp(logs[len(certain) :])
        stake = least_regret(family.shortfall, doubtful)
        before, favour = favour, np.sqrt(stake / (stake.max() or 1)) + 1e-3
        share = np.cumsum(favour / before)
        evenly = (generator.permutation(len(share)) + generator.random()) / len(share)
        drawn = np.searchsorted(share, evenly * share[-1])
        doubtful, favour = doubtful[drawn], favour[drawn]
    return points


def _spread(beliefs: Floats, count: int) -> Floats:
    """One belief from each cell, taking the coarser cells first."""
    roots, rank = np.sqrt(beliefs), np.zeros(len(beliefs), np.int64)
    untagged = rank.copy()
    for cells in CELLS:
        rank[merged(np.rint(cells * roots), untagged)[0]] += 1
    chosen = np.argsort(-rank, kind="stable")[: min(count, np.count_nonzero(rank))]
    # With a trace of everything, a vector also provides for what its own belief rules out.
    return np.maximum(beliefs[chosen], TRACE)
