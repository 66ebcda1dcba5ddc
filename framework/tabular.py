"""Compiled models: the only form that solvers and learners see."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from beliefkit.framework import dense
from beliefkit.framework.arrays import Flags, Floats
from beliefkit.framework.criterion import Criterion, valid_discount, valid_horizon
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import Space, counted, show
from beliefkit.framework.table import Table


@dataclass(eq=False, repr=False)
class Tabular:
    """What MDPs and POMDPs share. Treat it and its arrays as read-only."""

    kind: ClassVar[Literal["mdp", "pomdp"]]

    states: Space
    actions: Space
    observations: Space  # empty for an MDP; holds END if a POMDP has terminal states
    tables: tuple[Table, ...]  # one for all stages, or one for each
    start: Floats  # [state]
    final_reward: Floats  # [state], 0 where terminal
    terminal: Flags  # [state]
    discount: float = 1.0
    horizon: int | None = None
    staged: bool = False
    name: str = "model"
    costs: bool = False  # the source gave costs, and these rewards are their negatives
    unpaid: bool = False  # some state that cannot occur at this horizon had no final reward to give

    @classmethod
    def from_tables(cls, **fields: Any) -> Self:
        """From the fields above, which the caller has checked."""
        model = cls.__new__(cls)
        Tabular.__init__(model, **fields)
        return model

    def table(self, stage: int = 0) -> Table:
        return self.tables[stage if self.staged else 0]

    @cached_property
    def is_cut(self) -> bool:
        """Whether the compiler stopped exploring at the horizon."""
        return any(table.unexplored is not None for table in self.tables)

    def explored(self, horizon: int) -> Flags:
        """[stage, state]: whether all that can follow, up to the horizon, is in the tables."""
        known = np.ones((horizon + 1, len(self.states)), bool)
        for stage in reversed(range(horizon if self.is_cut else 0)):
            table = self.table(stage)
            onward = known[stage + 1][table.transition.column]
            first_entry = table.transition.first[table.first_pair[:-1]]
            known[stage] = np.logical_and.reduceat(onward, first_entry)
            if table.unexplored is not None:
                known[stage] &= ~table.unexplored
        return known[:-1]

    def unexplored_error(self, state: int, stage: int) -> ModelError:
        return ModelError(
            f"{self.name} was explored only as far as its start can lead within the horizon, "
            f"which does not cover state {show(self.states[state])} at stage {stage}; "
            "list the states with states(), or start there"
        )

    def compile(self, *, horizon: float | None = None, discount: float | None = None) -> Self:
        """This model, or a copy with another horizon or discount; `math.inf` clears the horizon."""
        own = Criterion(self.horizon, self.discount)
        if (wanted := own.overridden(horizon, discount)) == own:
            return self
        if wanted.horizon != self.horizon:
            self._require_tables_for(wanted.horizon)
        model = copy.copy(self)
        model.horizon, model.discount = wanted.horizon, wanted.discount
        model.tables = self.tables[: wanted.horizon] if self.staged else self.tables
        return model

    def _require_tables_for(self, wanted: int | None) -> None:
        if (self.staged or self.is_cut) and (wanted is None or wanted > (self.horizon or 0)):
            reason = "has one table for each stage" if self.staged else "was explored only so far"
            raise ModelError(
                f"{self.name} was compiled for horizon {self.horizon} and {reason}, "
                f"so it cannot serve {'an endless run' if wanted is None else f'horizon {wanted}'}"
            )
        if self.unpaid:
            raise ModelError(
                f"{self.name} has final rewards only for the states of horizon {self.horizon}; "
                f"compile its class for horizon {wanted}"
            )

    def dense(self) -> dense.Arguments:
        """The constructor's arguments, as dense arrays."""
        return dense.arguments_of(self)

    def __repr__(self) -> str:
        spaces = (self.states, self.actions, self.observations)
        sizes = ", ".join(counted(len(space), space.noun) for space in spaces if space)
        criterion = Criterion(self.horizon, self.discount)
        return f"<{type(self).__name__} {self.name}: {sizes}, {criterion}>"


class TabularMDP(Tabular):
    """An MDP from arrays.

    `transition` and `transition_reward` are [action, state, next], dense or a list of sparse
    matrices; `reward` and `allowed` are [state, action]; `start`, `final_reward` and `terminal`
    are [state]. With a horizon, any of the first four may have a leading [stage] axis.
    """

    kind = "mdp"

    def __init__(
        self,
        transition: Any,
        reward: Any = None,
        *,
        start: Any = None,
        discount: float = 1.0,
        horizon: float | None = None,
        final_reward: Any = None,
        transition_reward: Any = None,
        allowed: Any = None,
        terminal: Any = None,
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
    ) -> None:
        given = dense.Arguments(
            transition=transition,
            reward=reward,
            start=start,
            discount=valid_discount(discount),
            horizon=valid_horizon(horizon),
            final_reward=final_reward,
            transition_reward=transition_reward,
            allowed=allowed,
            terminal=terminal,
            states=states,
            actions=actions,
        )
        super().__init__(**dense.fields_of(given))


class TabularPOMDP(Tabular):
    """A POMDP from arrays: as `TabularMDP`, with `emission` [action, next, observation]."""

    kind = "pomdp"

    def __init__(
        self,
        transition: Any,
        reward: Any = None,
        *,
        emission: Any,
        start: Any = None,
        discount: float = 1.0,
        horizon: float | None = None,
        final_reward: Any = None,
        transition_reward: Any = None,
        allowed: Any = None,
        terminal: Any = None,
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
        observations: Sequence[Any] | None = None,
    ) -> None:
        if emission is None:
            raise ModelError("a POMDP needs emission probabilities")
        given = dense.Arguments(
            transition=transition,
            reward=reward,
            start=start,
            discount=valid_discount(discount),
            horizon=valid_horizon(horizon),
            final_reward=final_reward,
            transition_reward=transition_reward,
            allowed=allowed,
            terminal=terminal,
            states=states,
            actions=actions,
            emission=emission,
            observations=observations,
        )
        super().__init__(**dense.fields_of(given))


class Model(Protocol):
    """A declared or a tabular model."""

    @property
    def horizon(self) -> int | None: ...
    @property
    def discount(self) -> float: ...
    def compile(
        self, *, horizon: float | None = None, discount: float | None = None
    ) -> Tabular: ...


def own_criterion(model: Model) -> Criterion:
    if isinstance(model, type) or not hasattr(model, "compile"):
        hint = f"; call it, as in {model.__name__}()" if isinstance(model, type) else ""
        raise ModelError(f"expected an MDP or a POMDP, not {model!r}{hint}")
    return Criterion(model.horizon, model.discount)


def compiled_for(model: Model, criterion: Criterion) -> Tabular:
    """The tables of `model` with the criterion's horizon and discount."""
    tabular = model.compile(
        horizon=np.inf if criterion.horizon is None else criterion.horizon,
        discount=None if criterion.average else criterion.discount,
    )
    if criterion.average and tabular.kind == "pomdp":
        raise ModelError(f"average reward is for MDPs only, and {tabular.name} is a POMDP")
    return tabular
