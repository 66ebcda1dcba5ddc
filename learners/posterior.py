"""Beliefs about which candidate is true. They are kept in logs, so no evidence is ever lost."""

import math

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import kernel

_NEGLIGIBLE = -40.0  # exp of this, added to 1, is lost in rounding
_MANTISSA_BITS = 52
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_SERIES = tuple(2 / power for power in range(21, 0, -2))  # enough terms for double precision


def logarithm(probabilities: Floats) -> Floats:
    """ln(p), with no warning at 0."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def bayes_update(log_prior: Floats, log_likelihood: Floats) -> Floats:
    """The log posterior; all are [run, candidate]. A run that rules out all keeps its prior."""
    log_posterior = np.add(log_prior, log_likelihood, order="C")
    if _normalise(log_posterior):
        return log_posterior
    is_possible = log_posterior.max(axis=1, keepdims=True) > -np.inf
    return np.where(is_possible, log_posterior, log_prior)


@kernel
def _normalise(logs: Floats) -> bool:
    """Subtract from each row its log-sum-exp. False if some row is all -inf, and so is skipped."""
    all_possible = True
    for run in range(logs.shape[0]):
        peak, total = -np.inf, 0.0
        for k in range(logs.shape[1]):
            peak = logs[run, k] if logs[run, k] > peak else peak
        if peak == -np.inf:
            all_possible = False
            continue
        for k in range(logs.shape[1]):
            logs[run, k] -= peak
            if logs[run, k] > _NEGLIGIBLE:
                total += math.exp(logs[run, k])
        log_total = math.log(total)
        for k in range(logs.shape[1]):
            logs[run, k] -= log_total
    return all_possible


def softmax(logs: Floats) -> Floats:
    """Probabilities from log weights, along the last axis. Not all may be -inf."""
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def entropy(probabilities: Floats) -> Floats:
    """In nats, along the last axis."""
    return np.asarray(-np.einsum("...k->...", x_log_x(probabilities)))


def x_log_x(values: Floats) -> Floats:
    """x·ln(x) for x ≥ 0, and 0 at 0."""
    result = np.array(values, np.float64, order="C")
    _x_log_x(result.reshape(-1))
    return result


@kernel(fused=True)
def _x_log_x(values: Floats) -> None:
    """In place. These logarithms are most of the work of IDPS, and unlike libm's they vectorise.

    With x = 2^e·m, √½ ≤ m < √2 and s = (m − 1) / (m + 1): ln(x) = e·ln(2) + 2·(s + s³/3 + …).
    """
    for i in range(len(values)):
        bits = np.float64(values[i]).view(np.int64)
        exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
        mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
        s, series = (mantissa - 1) / (mantissa + 1), np.float64(0)
        for coefficient in _SERIES:
            series = series * (s * s) + coefficient
        values[i] *= np.int32(exponent) * math.log(2.0) + s * series
