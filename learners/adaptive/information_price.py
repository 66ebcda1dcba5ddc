"""Acting with no plan: each step minimises its expected regret − price · information gain.

Removing all doubt would save the regret of the best fixed policy in each episode to come. The price
of a nat is that saving over the entropy of the posterior, for a limited number of episodes.
"""

import math

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import inlined_kernel, kernel
from beliefkit.learners.adaptive.bamdp import BAMDP, Regrets, Stage
from beliefkit.learners.adaptive.value_iteration import NO_PAIR
from beliefkit.learners.episodic.filtering import advance, outcomes_of
from beliefkit.learners.episodic.joint_model import JointModel

_NEGLIGIBLE = 1e-30


def regret_at_stake(problem: BAMDP, posterior: Floats) -> Floats:
    """[run]: the expected regret of one episode under the best of the candidates' policies."""
    # Not by BLAS, whose rounding depends on the machine and on its number of threads.
    return np.asarray(np.einsum("pk,kr->pr", problem.policy_regret, posterior.T.copy()).min(axis=0))


def choose_by_price(
    problem: BAMDP,
    stage: Stage,
    visible: Indices,
    beliefs: Floats,
    regrets: Regrets,
    price: Floats,
    pairs: Indices,
) -> None:
    """Replace each NO_PAIR in `pairs` by the first with the least regret + price · entropy left."""
    posterior = problem.posterior(beliefs)
    losses, after = np.empty(len(stage.cost)), np.empty(beliefs.shape[1])
    _choose(problem.joint, stage, visible, beliefs, posterior, regrets, price, losses, after, pairs)


@kernel
def _choose(
    joint: JointModel,
    stage: Stage,
    visible: Indices,  # [run]
    beliefs: Floats,  # [run, belief]
    posterior: Floats,  # [run, candidate]
    regrets: Regrets,
    price: Floats,  # [run]
    losses: Floats,  # [option], the options being a state's pairs: scratch
    after: Floats,  # [belief]: scratch
    pairs: Indices,  # [run]
) -> None:
    for run in range(len(pairs)):
        if pairs[run] != NO_PAIR:
            continue
        begin = stage.first_pair[visible[run]]
        count, greedy = stage.first_pair[visible[run] + 1] - begin, 0
        for option in range(count):
            loss = 0.0
            for k in range(joint.candidates):
                loss += regrets.table[regrets.first_row[run] + option, k] * posterior[run, k]
            losses[option] = loss
            if loss < losses[greedy]:
                greedy = option
        pairs[run] = begin + greedy
        if price[run] == 0:
            continue
        # No step can gain more than the present entropy, so most options need no closer look.
        limit, rivals = losses[greedy] + price[run] * _entropy(posterior[run], 1), 0
        for option in range(count):
            rivals += losses[option] <= limit
        least = np.inf
        for option in range(count if rivals > 1 else 0):
            cost, situation = losses[option], stage.first_situation + begin + option
            if cost > limit or cost >= least:
                continue
            for outcome in outcomes_of(joint, situation):
                advance(joint, outcome, beliefs[run], after)
                cost += price[run] * _entropy(after, joint.hidden_states)
            if cost < least:
                least, pairs[run] = cost, begin + option


@inlined_kernel
def _entropy(belief: Floats, hidden_states: int) -> float:
    """Of the candidate, times the sum of the belief."""
    total, entropy = 0.0, 0.0
    for i in range(len(belief)):
        total += belief[i]
    for first in range(0, len(belief), hidden_states):
        weight = 0.0
        for i in range(first, first + hidden_states):
            weight += belief[i]
        if weight > _NEGLIGIBLE * total:
            entropy -= weight * math.log(weight / total)
    return entropy
