"""What a solver gives back."""

from dataclasses import dataclass

from beliefkit.framework.arrays import Floats
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.policies.states import RandomisedPolicy, StatePolicy
from beliefkit.framework.policies.vectors import VectorPolicy
from beliefkit.framework.tabular import Tabular
from beliefkit.solvers.bounds import Bounds


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A policy that earns at least `lower` from the start, where none earns more than `upper`."""

    model: Tabular
    criterion: Criterion
    method: str
    policy: StatePolicy | RandomisedPolicy | VectorPolicy
    bounds: Bounds
    lower: float
    upper: float
    tolerance: float
    history: Floats  # [report, (seconds, lower, upper)]
    bias: Floats | None = None  # [state], for average reward

    @property
    def value(self) -> float:
        return self.lower

    @property
    def converged(self) -> bool:
        return self.upper - self.lower <= self.tolerance
