"""Policies that see the state."""

from dataclasses import dataclass

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.tabular import Tabular


@dataclass(frozen=True, eq=False, repr=False)
class StatePolicy:
    """One action for each state. There is a layer for each stage, or one without a horizon."""

    model: Tabular
    criterion: Criterion
    choice: Indices  # [layer, state] -> action


@dataclass(frozen=True, eq=False, repr=False)
class RandomisedPolicy:
    """A distribution over actions for each state."""

    model: Tabular
    criterion: Criterion
    probability: Floats  # [layer, state, action]
