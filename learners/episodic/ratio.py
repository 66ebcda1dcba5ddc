"""Minimising the information ratio (f·regret)² / (f·information) over distributions f."""

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import kernel


def least_ratio(regret: Floats, information: Floats) -> Floats:
    """The best weights, all [run, policy]. With no regret or no information, the least regret."""
    return _best_pairs(*(np.array(part, np.float64, order="C") for part in (regret, information)))


@kernel
def _best_pairs(regret: Floats, information: Floats) -> Floats:
    """Two policies always suffice, and on each pair the ratio has one stationary point."""
    weights = np.zeros(regret.shape)
    for run in range(len(regret)):
        loss, gain = regret[run], information[run]
        safe = 0
        for policy in range(len(loss)):
            if loss[policy] < loss[safe]:
                safe = policy
        # Roots of ratios are compared, since the square of a tiny regret would underflow.
        least = loss[safe] / np.sqrt(gain[safe]) if loss[safe] > 0 else 0.0
        bold, share = safe, 0.0
        for low in range(len(loss)):
            if loss[low] < least * np.sqrt(gain[low]):
                least, safe, bold, share = loss[low] / np.sqrt(gain[low]), low, low, 0.0
            for high in range(len(loss)):
                more_loss, more_gain = loss[high] - loss[low], gain[high] - gain[low]
                if more_loss > 0 and more_gain > 0:
                    mix = loss[low] / more_loss - 2 * gain[low] / more_gain
                    if 0 < mix < 1:
                        root = (loss[low] + mix * more_loss) / np.sqrt(gain[low] + mix * more_gain)
                        if root < least:
                            least, safe, bold, share = root, low, high, mix
        weights[run, safe] += 1 - share
        weights[run, bold] += share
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
        programme.solve(solver=cvxpy.CLARABEL, ignore_dpp=True)
        weights[run] = np.maximum(mix.value, 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
