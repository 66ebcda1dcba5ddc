"""What every policy offers, and what ours share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from beliefkit.framework.arrays import Flags, Floats
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.report import Report
from beliefkit.framework.tabular import Tabular

if TYPE_CHECKING:
    import networkx


class _Nothing(Enum):
    NOTHING = "nothing"


NOTHING: Any = _Nothing.NOTHING
"""An argument that was left out. `None` cannot serve, since it may be a label."""


class Run(Protocol):
    def act(self, seen: Any = ..., /) -> Any:
        """The next action, given the state (MDP) or the last step's observation (POMDP)."""


class Policy(Protocol):
    """Anything whose `start()` gives an object with `act()`."""

    def start(self) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class TabularPolicy(ABC):
    """A policy held in arrays, with a layer for each stage, or one layer without a horizon."""

    model: Tabular
    criterion: Criterion

    @abstractmethod
    def start(self, belief: Any = None, stage: int = 0) -> Any:
        """Begin a run, perhaps late and with more known than at the model's start."""

    @abstractmethod
    def decide(self, where: Any, stage: int | None = None) -> Any:
        """The action in a state (MDP) or at a belief (POMDP)."""

    @abstractmethod
    def table(self) -> Report:
        """Rows for a person or a DataFrame."""

    @abstractmethod
    def graph(self) -> "networkx.MultiDiGraph":
        """What can happen from the start. Each node has an `action`."""

    @cached_property
    def explored(self) -> Flags | None:
        """[stage, state]: where the policy means something; None for everywhere."""
        horizon = self.criterion.horizon
        return self.model.explored(horizon) if horizon and self.model.is_cut else None

    def require_explored(self, belief: Floats, layer: int) -> None:
        if self.explored is not None and (outside := belief * ~self.explored[layer]).any():
            raise self.model.unexplored_error(int(outside.argmax()), layer)

    def over_error(self) -> ModelError:
        return ModelError(
            f"this run has made its last decision: the horizon is {self.criterion.horizon}"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.model.name}, {self.criterion}>"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()
