"""Minimising the information ratio (f·regret)² / (f·information) over distributions f."""

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import kernel


def least_ratio(regret: Floats, information: Floats) -> Floats:
    """The best weights, all [run, policy]. With no regret or no information, the least regret."""
    return _best_pairs(*(np.array(part, np.float64, order="C") for part in (regret, information)))


@kernel
def _best_pairs(regret: Floats, information: Floats) -> Floats:
    """Walk from the least regret to ever more information, each time at the lowest price.

    That path holds the optimum, and the ratio is convex along it. Between two policies its
    stationary point has a closed form, so the walk stops on the first leg that does not pass it.
    """
    weights = np.zeros(regret.shape)
    for run in range(len(regret)):
        loss, gain = regret[run], information[run]
        low = 0
        for policy in range(len(loss)):
            if loss[policy] < loss[low]:
                low = policy
        high, share = low, 1.0
        while share == 1 and loss[high] > 0:
            low, price, share = high, np.inf, 0.0
            for policy in range(len(loss)):
                more_loss, more_gain = loss[policy] - loss[low], gain[policy] - gain[low]
                if more_gain > 0 and more_loss < price * more_gain:
                    high, price = policy, more_loss / more_gain
                    best = loss[low] / more_loss - 2 * gain[low] / more_gain
                    share = min(max(best, 0.0), 1.0) if more_loss > 0 else 1.0
        weights[run, low] += 1 - share
        weights[run, high] += share
    return weights


def least_ratio_by_cvxpy(regret: Floats, information: Floats) -> Floats:
    """The same, by the convex programme as the thesis states it: one solve for each run."""
    import cvxpy

    size = regret.shape[1]
    mix = cvxpy.Variable(size, nonneg=True)
    loss, gain = cvxpy.Parameter(size), cvxpy.Parameter(size)
    ratio = cvxpy.quad_over_lin(loss @ mix, gain @ mix)
    programme = cvxpy.Problem(cvxpy.Minimize(ratio), [cvxpy.sum(mix) == 1])
    weights = np.eye(size)[regret.argmin(axis=1)]
    # Outside these limits the programme is degenerate, and the least regret is as good as any.
    posed = (regret.min(axis=1) > 1e-9 * regret.max(axis=1)) & information.any(axis=1)
    for run in np.flatnonzero(posed):
        loss.value = regret[run] / regret[run].max()
        gain.value = information[run] / information[run].max()
        programme.solve(solver=cvxpy.CLARABEL, ignore_dpp=True)  # this form is not DPP
        weights[run] = np.maximum(mix.value, 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
