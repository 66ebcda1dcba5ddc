"""Beliefs about which candidate is true. They are kept in logs, so no evidence is ever lost."""

import math

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.kernels import kernel

_NEGLIGIBLE = -40.0  # exp of this, added to 1, is lost in rounding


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


@kernel(_nrt=False)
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
    """x·ln(x), and 0 at 0."""
    logs = np.maximum(values, 1e-300)
    np.log(logs, out=logs)
    logs *= values
    return logs
