"""`TabularMDP` and `TabularPOMDP`, and getting one from any kind of model."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from beliefkit.framework.arrays import Flags, Floats
from beliefkit.framework.criterion import Criterion, valid_discount, valid_horizon
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import Space, counted, show
from beliefkit.framework.tabular import from_arrays
from beliefkit.framework.tabular.dense import DenseArrays, to_dense
from beliefkit.framework.tabular.table import Table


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
    staged: bool = False  # there is a table for each stage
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
        """The table in force at this stage."""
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

    def dense(self) -> DenseArrays:
        """The constructor's arguments, as dense arrays."""
        return to_dense(self)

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
        if reward is None and transition_reward is None and final_reward is None:
            raise ModelError("give at least one of reward, transition_reward and final_reward")
        self.discount, self.horizon = valid_discount(discount), valid_horizon(horizon)
        steps = from_arrays.split_stages(
            self.horizon,
            transition=transition,
            reward=reward,
            transition_reward=transition_reward,
            allowed=allowed,
        )
        self.staged = bool(steps[0].when)
        self.states, self.actions = from_arrays.states_and_actions(steps[0], states, actions)
        self.observations = Space((), "observation")
        self.terminal = from_arrays.terminal_flags(terminal, self.states)
        self.tables = tuple(
            from_arrays.table(step, self.states, self.actions, self.terminal) for step in steps
        )
        self.final_reward = from_arrays.final_rewards(final_reward, self.states, self.terminal)
        self.start = from_arrays.uniform_unless_given(start, self.states, "start")


class TabularPOMDP(Tabular):
    """A POMDP from arrays: the arguments of `TabularMDP`, and what is observed.

    `emission` is [action, next, observation], with a leading [stage] axis if it varies.
    """

    kind = "pomdp"

    def __init__(
        self,
        transition: Any,
        reward: Any = None,
        *,
        emission: Any,
        observations: Iterable[Any] | None = None,
        **mdp_arguments: Any,
    ) -> None:
        mdp = TabularMDP(transition, reward, **mdp_arguments)
        if any(len(table.action) < len(mdp.states) * len(mdp.actions) for table in mdp.tables):
            raise ModelError("a POMDP cannot bar actions by state, since the state is hidden")
        vars(self).update(vars(mdp))
        steps = from_arrays.split_stages(self.horizon, emission=emission)
        self.staged = mdp.staged or bool(steps[0].when)
        self.observations, emissions = from_arrays.emissions(
            steps, self.states, self.actions, observations, self.terminal
        )
        self.tables = tuple(
            replace(mdp.table(stage), emission=emissions[min(stage, len(emissions) - 1)])
            for stage in range(max(len(mdp.tables), len(emissions)))
        )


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
    """The model's own horizon and discount. Anything that is not a model is refused here."""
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
