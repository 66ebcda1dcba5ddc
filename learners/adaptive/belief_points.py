"""The beliefs at which to back up: a spread of those that a learner comes to hold."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.learners.adaptive.information_price import regret_at_stake
from beliefkit.learners.adaptive.lookahead import LEAST_WEIGHT, Lookahead, Runs, play_episode
from beliefkit.learners.episodic.distinct_rows import distinct_rows
from beliefkit.learners.episodic.filtering import initial_beliefs
from beliefkit.learners.episodic.simulator import Simulator, draw_rows
from beliefkit.learners.posterior import logarithm

RUNS_PER_POINT = 3
GRID_DIVISIONS = (4, 16, 64, 256, 65_536)  # of the square root of each probability
LEAST_IMPORTANCE = 1e-3  # of a run with nothing at stake; the most is about 1


def sample_points(
    lookahead: Lookahead, episodes: int, count: int, generator: np.random.Generator
) -> list[list[Floats]]:
    """For each episode, at most `count` beliefs at its opening and at each stage.

    Most runs start from the prior and follow `lookahead`. Half of them also take random actions,
    ever more rarely, to find what it misses, and a few are certain of one candidate throughout.
    Between episodes the runs are resampled in favour of those with regret at stake, since only
    there does a plan matter.
    """
    problem, runs = lookahead.problem, RUNS_PER_POINT * count
    certain, doubtful = _first_posteriors(problem.prior, runs, count // 2, generator)
    exploration = generator.random(runs) ** 2
    exploration[::2] = 0
    points: list[list[Floats]] = []

    def act(now: Runs) -> Indices:
        points[-1].append(_spread_out(now.beliefs, count))
        first_pair = problem.stages[now.stage].first_pair
        at_random = generator.integers(first_pair[now.visible], first_pair[now.visible + 1])
        explores = generator.random(runs) < exploration / (1 + now.episode)
        return np.where(explores, at_random, now.decide().pairs).astype(np.int32)

    importance = np.ones(len(doubtful))
    for episode in range(episodes):
        posterior = np.vstack([certain, doubtful])
        simulator = Simulator(problem.joint, draw_rows(posterior, generator), generator)
        points.append([_spread_out(initial_beliefs(problem.joint, posterior), count)])
        logs = play_episode(lookahead, episode, logarithm(posterior), simulator, act)
        doubtful = np.exp(logs[len(certain) :])
        stake = regret_at_stake(problem, doubtful)
        before, importance = importance, np.sqrt(stake / (stake.max() or 1)) + LEAST_IMPORTANCE
        kept = _systematic_resample(importance / before, generator)
        doubtful, importance = doubtful[kept], importance[kept]
    return points


def _first_posteriors(
    prior: Floats, runs: int, most_certain: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Runs that are sure of a likely candidate, and the rest, a quarter of which know a little."""
    likeliest = np.argsort(-prior, kind="stable")[:most_certain]
    certain = (np.arange(len(prior)) == likeliest[:, None]).astype(np.float64)
    doubtful = np.tile(prior, (runs - len(certain), 1))
    doubtful[3::4] *= generator.random(doubtful[3::4].shape) ** 4
    return certain, doubtful / doubtful.sum(axis=1, keepdims=True)


def _systematic_resample(weights: Floats, generator: np.random.Generator) -> Indices:
    cumulative = weights.cumsum()
    evenly = (generator.permutation(len(weights)) + generator.random()) / len(weights)
    return np.asarray(cumulative.searchsorted(evenly * cumulative[-1]), np.int32)


def _spread_out(beliefs: Floats, count: int) -> Floats:
    """One belief from each cell of finer and finer grids, until there are `count`."""
    roots, chosen = np.sqrt(beliefs), dict[int, None]()  # an ordered set
    for divisions in GRID_DIVISIONS:
        chosen |= dict.fromkeys(distinct_rows(np.rint(divisions * roots))[0].tolist())
        if len(chosen) >= count:
            break
    # With a little of everything, a vector also provides for what its own belief rules out.
    return np.maximum(beliefs.take(list(chosen)[:count], axis=0), LEAST_WEIGHT)
