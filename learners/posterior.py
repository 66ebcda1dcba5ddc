"""Beliefs about which candidate is true. They are kept in logs, so no evidence is ever lost."""

import numpy as np

from beliefkit.framework.arrays import Floats


def logarithm(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def updated(log_posterior: Floats, log_likelihood: Floats) -> Floats:
    """Bayes' rule on [..., candidate]. Data that rules out everything changes nothing."""
    joint = log_posterior + log_likelihood
    return normalised(joint, otherwise=log_posterior)


def normalised(logs: Floats, otherwise: Floats | float) -> Floats:
    """Logs of weights that sum to 1 along the last axis, or `otherwise` where all are zero."""
    peak = logs.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        shifted = logs - peak
    total = np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return np.where(peak > -np.inf, shifted - total, otherwise)


def entropy(probabilities: Floats) -> Floats:
    """In nats, along the last axis."""
    return np.asarray(-times_log(probabilities).sum(axis=-1))


def times_log(values: Floats) -> Floats:
    """x·ln(x), and 0 at 0."""
    logs = np.maximum(values, 1e-300)
    np.log(logs, out=logs)
    logs *= values
    return logs
