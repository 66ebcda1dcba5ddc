"""What the draws from either posterior share."""

import numpy as np

from beliefkit.framework.arrays import Rows
from beliefkit.learners.continuing.knowledge import Knowledge
from beliefkit.solvers.mdp.bellman import Choices

MODELS, POLICIES = range(2)  # random streams
SMOOTHING = 1e-6  # of each drawn row is spread over the states, so that a policy has a single gain


def dense_model(knowledge: Knowledge) -> Choices:
    """Room for a drawn model, whose `transition.weight` is [pair, next state] laid flat."""
    pairs, states = knowledge.shape
    first = np.arange(pairs + 1, dtype=np.int32) * states
    rows = Rows(first, np.tile(np.arange(states, dtype=np.int32), pairs), np.zeros(pairs * states))
    return Choices(knowledge.first_pair, knowledge.action, knowledge.reward.copy(), rows)
