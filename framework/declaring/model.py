"""The classes that a user derives a model from."""

import math
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import cache, cached_property
from itertools import islice
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Self, TypeAlias, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, field_validator

from beliefkit.framework.criterion import Criterion, valid_count, valid_discount, valid_horizon
from beliefkit.framework.declaring.compiler import Source, compile_together
from beliefkit.framework.declaring.distributions import Outcome
from beliefkit.framework.declaring.generics import defining_scope, type_arguments
from beliefkit.framework.declaring.interview import Step
from beliefkit.framework.declaring.mistakes import (
    PARAMETERS,
    STEP_METHODS,
    check_class,
    takes_stage,
)
from beliefkit.framework.declaring.spaces import Finite, Numbering, finite_type, membership
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import Space
from beliefkit.framework.tabular import Tabular, TabularMDP, TabularPOMDP

State = TypeVar("State")
Action = TypeVar("Action")
Observation = TypeVar("Observation")

Probability: TypeAlias = Annotated[float, Field(ge=0, le=1)]

MAX_STATES = 2_000_000


class Declared(BaseModel, Generic[State, Action]):
    """What MDPs and POMDPs share. Fields are the model's parameters: validated, and frozen."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        arbitrary_types_allowed=True,
        ignored_types=(type(cache(len)),),
    )
    # For "state", "action" and "observation": the type, and its values if it is finite.
    __spaces__: ClassVar[dict[str, tuple[Any, Finite | None]]] = {}

    horizon: int | None = None
    discount: float = 1.0

    def initial(self) -> Outcome[State]:
        """The distribution of the first state."""
        raise NotImplementedError

    def transition(self, state: State, action: Action, /) -> Outcome[State]:
        """The distribution of the next state."""
        raise NotImplementedError

    def reward(self, state: State, action: Action, /) -> float:
        """The expected reward of the step."""
        return 0.0

    def transition_reward(self, state: State, action: Action, next_state: State, /) -> float:
        """Added to `reward`."""
        return 0.0

    def final_reward(self, state: State, /) -> float:
        """Paid once, after the last step of a finite horizon."""
        return 0.0

    def terminal(self, state: State, /) -> bool:
        """Whether the process has ended: there is no later action, and no reward of any kind."""
        return False

    def states(self) -> Iterable[State]:
        """The states in order. Define it where they depend on the parameters."""
        return self._typed("state")

    def actions(self) -> Iterable[Action]:
        """The actions in order, ties going to the first. Define it as you would `states`."""
        return self._typed("action")

    def compile(
        self,
        *,
        horizon: float | None = None,
        discount: float | None = None,
        max_states: int = MAX_STATES,
    ) -> Tabular:
        """The model as tables. The arguments override the fields; `math.inf` clears the horizon."""
        own = Criterion(self.horizon, self.discount)
        wanted = own.overridden(horizon, discount)
        model = self if wanted == own else self._under(wanted)
        source = source_of(model, type(self).__name__, valid_count(max_states, "max_states"))
        return compile_together([source], wanted.horizon)[0]

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A variant. Unlike pydantic's own copy, it is validated and inherits no cached value."""
        fields = type(self).model_fields
        given = {name: getattr(self, name) for name in fields}
        changed = (deepcopy(given) if deep else given) | dict(update or {})
        aliases = {name: field.alias for name, field in fields.items() if field.alias}
        return type(self)(**{aliases.get(name, name): value for name, value in changed.items()})

    if not TYPE_CHECKING:  # which derives each model's own signature from its fields

        def __init__(self, /, **parameters):
            known = [field.alias or name for name, field in type(self).model_fields.items()]
            if unknown := [name for name in parameters if name not in known]:
                raise ModelError(
                    f"{type(self).__name__} has no parameter {unknown[0]!r}; "
                    f"its parameters are {', '.join(known)}"
                )
            super().__init__(**parameters)

    # Validators, unlike constraints, still apply when a subclass redeclares the field.
    @field_validator("horizon", mode="wrap")
    @classmethod
    def _check_horizon(cls, horizon: Any, validate: Callable[[Any], Any]) -> int | None:
        return None if horizon == math.inf else valid_horizon(validate(horizon))

    @field_validator("discount")
    @classmethod
    def _check_discount(cls, discount: float) -> float:
        return valid_discount(discount)

    def __class_getitem__(cls, types: Any) -> Any:
        # Pydantic's own version caches by equality, to which the order of a Literal is nothing.
        alias = GenericAlias(cls, types)
        if len(alias.__args__) != len(variables := vars(cls)["__parameters__"]):
            names = ", ".join(variable.__name__ for variable in variables)
            raise ModelError(f"{cls.__name__} takes {len(variables)} types: [{names}]")
        return alias

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == __name__:
            return
        hidden = issubclass(cls, POMDP)
        check_class(cls, hidden)
        if "__orig_bases__" in vars(cls):
            scope = defining_scope(cls)
            kinds = type_arguments(cls, POMDP if hidden else Declared, scope)
            cls.__spaces__ = {
                noun: (kind, finite_type(kind, scope))
                for noun, kind in zip(("state", "action", "observation"), kinds, strict=False)
            }

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # Pydantic would have every generic subclass repeat all of its parent's type variables.
        cls.__pydantic_generic_metadata__["parameters"] = ()

    def _under(self, criterion: Criterion) -> Self:
        """So that a method which reads `self.horizon` or `self.discount` sees the one in force."""
        fields = {"horizon": criterion.horizon or self.horizon, "discount": criterion.discount}
        model = BaseModel.model_copy(self, update=fields)
        for name in [*vars(model)]:
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(model)[name]
        return model

    def _typed(self, noun: str) -> list[Any]:
        if (finite := self.__spaces__.get(noun, (Any, None))[1]) is None:
            raise ModelError(
                f"{type(self).__name__} does not list its {noun}s: "
                f"give them a finite type, such as a Literal or an Enum, or define {noun}s()"
            )
        return list(finite.values())


Declared.__pydantic_init_subclass__()


class MDP(Declared[State, Action]):
    """Derive from `MDP[State, Action]`, and define `initial`, `transition` and a reward."""

    def allowed(self, state: State, action: Action, /) -> bool:
        """Whether the action may be taken. A barred action is never asked about or chosen."""
        return True

    if TYPE_CHECKING:

        def compile(
            self,
            *,
            horizon: float | None = ...,
            discount: float | None = ...,
            max_states: int = ...,
        ) -> TabularMDP: ...


class POMDP(Declared[State, Action], Generic[State, Action, Observation]):
    """Derive from `POMDP[State, Action, Observation]`: as for `MDP`, and define `observe`."""

    def observe(self, action: Action, next_state: State, /) -> Outcome[Observation]:
        """The distribution of what is seen after the step."""
        raise NotImplementedError

    def observations(self) -> Iterable[Observation]:
        """The observations in order. Define it as you would `states`."""
        return self._typed("observation")

    if TYPE_CHECKING:

        def compile(
            self,
            *,
            horizon: float | None = ...,
            discount: float | None = ...,
            max_states: int = ...,
        ) -> TabularPOMDP: ...


def source_of(model: Declared[Any, Any], name: str, max_states: int = MAX_STATES) -> Source:
    """The model's methods and spaces, as the compiler takes them."""
    hidden = isinstance(model, POMDP)
    for required in ("initial", "transition", "observe") if hidden else ("initial", "transition"):
        if _defined(model, required) is None:
            raise ModelError(f"{name} must define {required}()")
    methods = {method: _defined(model, method) for method in STEP_METHODS}
    if hidden and methods["allowed"]:
        raise ModelError(
            f"{name} defines allowed(), but a POMDP cannot bar actions by state, "
            f"since the state is hidden"
        )
    terminal, final_reward = _defined(model, "terminal"), _defined(model, "final_reward")
    if not (methods["reward"] or methods["transition_reward"] or final_reward):
        raise ModelError(f"{name} must define reward(), transition_reward() or final_reward()")
    staged = {
        method
        for method, function in methods.items()
        if function and takes_stage(function, len(PARAMETERS[method]))
    }
    actions = Space(_numbering(model, "action", MAX_STATES).labels or model.actions(), "action")

    def at(stage: int, method: str) -> Any:
        function = methods[method]
        if method not in staged:
            return function
        if method == "transition_reward":
            return lambda state, action, following: function(state, action, following, stage=stage)
        return lambda first, second: function(first, second, stage=stage)

    def step(stage: int) -> Step:
        return Step(
            model=name,
            when=f" at stage {stage}" if staged else "",
            actions=actions,
            outcome=at(stage, "transition"),
            terminal=terminal,
            allowed=at(stage, "allowed"),
            reward=at(stage, "reward"),
            transition_reward=at(stage, "transition_reward"),
        )

    def observing(stage: int) -> Step:
        observe, when = at(stage, "observe"), step(stage).when
        return Step(name, when, actions, lambda s, a: observe(a, s), terminal, noun="observation")

    states = _numbering(model, "state", max_states)
    seen = _numbering(model, "observation", max(max_states, MAX_STATES)) if hidden else None
    return Source(
        name=name,
        discount=model.discount,
        staged=bool(staged),
        states=states,
        actions=actions,
        observations=seen,
        initial=model.initial,
        step=step,
        observe=observing,
        terminal=terminal,
        final_reward=final_reward,
    )


def _defined(model: Declared[Any, Any], name: str) -> Any:
    """The model's own method, or None where it has only our default."""
    method = getattr(model, name, None)
    return None if getattr(method, "__module__", None) == __name__ else method


def _numbering(model: Declared[Any, Any], noun: str, limit: int) -> Numbering:
    """Complete where the model lists this space; otherwise empty, and free to grow."""
    kind, finite = model.__spaces__.get(noun, (Any, None))
    name, listed = type(model).__name__, _defined(model, f"{noun}s")
    if listed is None and finite is None:
        return Numbering(noun, limit, membership(kind))
    which = "the limit set by max_states" if noun == "state" else "which is the limit"
    too_many = ModelError(f"{name} has more than {limit:,} {noun}s, {which}")
    if listed is None and cast(Finite, finite).size > limit:
        raise too_many
    labels = (listed or cast(Finite, finite).values)()
    if not isinstance(labels, Iterable):
        raise ModelError(f"{name}: {noun}s() must list the {noun}s, but gave {labels!r}")
    numbering = Numbering(noun, limit)
    try:
        numbering.include(
            labels.tolist() if hasattr(labels, "tolist") else islice(labels, limit + 1)
        )
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
    if len(numbering) > limit:
        raise too_many
    if not numbering:
        raise ModelError(f"{name} has no {noun}s")
    return numbering
