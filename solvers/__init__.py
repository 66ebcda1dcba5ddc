"""From a known model to a `Solution`. The names here are what a new solver needs."""

from beliefkit.framework.policies.states import RandomisedPolicy, StatePolicy
from beliefkit.framework.policies.vectors import GraphPolicy, VectorPolicy
from beliefkit.solvers.bounds import Envelope, EnvelopeBounds, StateBounds
from beliefkit.solvers.problem import Problem
from beliefkit.solvers.registry import solver

__all__ = [
    "Envelope",
    "EnvelopeBounds",
    "GraphPolicy",
    "Problem",
    "RandomisedPolicy",
    "StateBounds",
    "StatePolicy",
    "VectorPolicy",
    "solver",
]
