"""Average-reward policy iteration for small models, callable from inside other kernels."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.solvers.chains.elimination import eliminate, envelope_of, substitute
from beliefkit.solvers.chains.equations import moves_among, residual_of
from beliefkit.solvers.chains.products import row_product
from beliefkit.solvers.mdp.bellman import Choices
from beliefkit.solvers.mdp.improvement import improve

MOST_ROUNDS = 1000


@kernel
def unichain_gain(choices: Choices, pairs: Indices, bias: Floats) -> float:
    """The gain of taking `pairs[s]` in state s, or nan if that has several closed classes.

    Writes the bias, which is zero at the last recurrent state.
    """
    count = len(pairs)
    everywhere, excess, ones = np.empty(count, np.int32), np.empty(count), np.ones(count)
    for state in range(count):
        everywhere[state], excess[state], bias[state] = state, choices.reward[pairs[state]], 0.0
    moves, leak = moves_among(choices.transition, pairs, everywhere, 1.0)
    factors = eliminate(moves, leak, envelope_of(moves))
    reference = -1
    for state in range(count):
        if factors.pivot[state] == 0:
            if reference >= 0:
                return np.nan
            reference = state
    steps = substitute(factors, ones)
    gain, length = 0.0, 1 + row_product(moves, reference, steps)
    # The second pass restores the digits that a rarely visited reference costs the first.
    for _ in range(2):
        residual = residual_of(moves, leak, excess, bias)
        paid = substitute(factors, residual)
        rate = (residual[reference] + row_product(moves, reference, paid)) / length
        gain += rate
        for state in range(count):
            bias[state] += paid[state] - rate * steps[state]
            excess[state] -= rate
    return gain


@kernel
def unichain_policy_iteration(choices: Choices, unit: float, pairs: Indices, bias: Floats) -> float:
    """Improve `pairs` in place until they are optimal, write their bias, and give their gain.

    A switch must gain more than 1e-12 * (unit + span of the bias). The result is nan on meeting a
    policy with several closed classes, or after `MOST_ROUNDS`.
    """
    for _ in range(MOST_ROUNDS):
        gain = unichain_gain(choices, pairs, bias)
        lowest = highest = 0.0
        for value in bias:
            lowest, highest = min(lowest, value), max(highest, value)
        if np.isnan(gain) or not improve(choices, bias, 1e-12 * (unit + highest - lowest), pairs):
            return gain
    return np.nan
