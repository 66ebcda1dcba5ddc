"""What Markov chains earn. Every function takes a batch: [..., state, next] and [..., state].

Repeated squaring adds and multiplies probabilities but never subtracts them, so a rare move or a
huge penalty elsewhere costs no accuracy.
"""

import numpy as np

from beliefkit.framework.arrays import Floats

DOUBLINGS = 64


def geometric_sum(moves: Floats, reward: Floats) -> Floats:
    """The sum of all rewards, where `moves` loses mass to a discount or to an end."""
    total = reward[..., None]
    for _ in range(DOUBLINGS):
        total = total + moves @ total
        moves = moves @ moves
        if moves.max() < 1e-40:
            break
    return total[..., 0]


def limiting_matrix(moves: Floats) -> Floats:
    """[..., state, state]: the share of all time that a run from the first spends in the second."""
    shares = (moves + np.eye(moves.shape[-1])) / 2  # the same shares, and no period
    ones = np.ones((moves.shape[-1], 1))
    for _ in range(DOUBLINGS):
        shares, before = shares @ shares, shares
        shares /= shares @ ones
        if (np.abs(shares - before) <= 1e-15 * before).all():
            break
    return shares


def gain(moves: Floats, reward: Floats) -> Floats:
    return (limiting_matrix(moves) @ reward[..., None])[..., 0]


def total(moves: Floats, reward: Floats) -> Floats:
    """The undiscounted sum: infinite from any state whose rewards may never stop."""
    shares = limiting_matrix(moves)
    transient = np.diagonal(shares, axis1=-2, axis2=-1) == 0
    passing = geometric_sum(moves * transient[..., None], reward * transient)
    never_stops = (shares @ np.abs(reward)[..., None])[..., 0] > 0
    rate = (shares @ reward[..., None])[..., 0]
    return np.where(never_stops, np.where(rate > 0, np.inf, -np.inf), passing)


def expectation(distribution: Floats, values: Floats) -> float:
    """Unlike a dot product, this ignores an infinite value that has no probability."""
    held = distribution > 0
    return float(distribution[held] @ values[held])
