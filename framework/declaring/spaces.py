"""The values of a finite type, and the numbering of labels as they are met."""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import partial
from itertools import chain, product
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from beliefkit.framework.labels import Space, show


class Finite(NamedTuple):
    """A type's values, counted before they are listed, since there may be too many to list."""

    size: int
    values: Callable[[], Iterable[Any]]


def finite_type(kind: Any, scope: Mapping[str, Any] | None = None) -> Finite | None:
    """None unless `kind` is finite. `scope` gives the local names that its annotations use."""
    try:
        return _finite(kind, dict(scope or {}), ())
    except _Endless:
        return None


class _Endless(Exception):
    pass


def _finite(kind: Any, scope: dict[str, Any], within: tuple[Any, ...]) -> Finite:
    origin, arguments = get_origin(kind), get_args(kind)
    if any(kind is outer for outer in within):
        raise _Endless

    def parts(kinds: Iterable[Any]) -> list[Finite]:
        return [_finite(part, scope, (*within, kind)) for part in kinds]

    if kind is bool:
        return _listed((False, True))
    if kind in (None, NoneType):
        return _listed((None,))
    if origin is Literal:
        return _listed(arguments)
    if origin is Annotated:
        return _integers(arguments[1:]) if arguments[0] is int else parts(arguments[:1])[0]
    if origin in (Union, UnionType):
        options = parts(arguments)
        return Finite(
            sum(option.size for option in options),
            lambda: dict.fromkeys(chain.from_iterable(option.values() for option in options)),
        )
    if origin is tuple and ... not in arguments:
        return _product(parts(arguments), tuple)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _listed(list(kind))
    if isinstance(kind, type):
        fields = _fields(kind, scope)
        return _product(
            parts(fields.values()), getattr(kind, "_make", partial(_record, kind, fields))
        )
    # What is left may be another name for a type: `NewType`, or the `type` statement.
    if (meaning := getattr(kind, "__supertype__", getattr(kind, "__value__", kind))) is kind:
        raise _Endless
    return parts([meaning])[0]


def _listed(values: Sequence[Any]) -> Finite:
    return Finite(len(values), lambda: values)


def _product(parts: list[Finite], build: Callable[[Any], Any]) -> Finite:
    return Finite(
        math.prod(part.size for part in parts),
        lambda: (
            value
            for value in map(build, product(*(part.values() for part in parts)))
            if value is not None
        ),
    )


def _record(kind: type, fields: Iterable[str], values: Iterable[Any]) -> Any:
    """None for a combination that the class's own validation rules out."""
    try:
        return kind(**dict(zip(fields, values, strict=True)))
    except ValueError:
        return None


def _integers(metadata: Iterable[Any]) -> Finite:
    low, high, step = _limits(metadata)
    if math.isinf(high - low):
        raise _Endless
    first = int(low + -low % step)
    return Finite(
        max(0, (int(high) - first) // step + 1), lambda: range(first, int(high) + 1, step)
    )


def _limits(metadata: Iterable[Any]) -> tuple[float, float, int]:
    """The least and greatest integers that the constraints admit, and the step between them."""
    low, high, step = -math.inf, math.inf, 1
    for rule in chain.from_iterable(getattr(item, "metadata", [item]) for item in metadata):
        if getattr(rule, "ge", None) is not None:
            low = max(low, math.ceil(rule.ge))
        if getattr(rule, "gt", None) is not None:
            low = max(low, math.floor(rule.gt) + 1)
        if getattr(rule, "le", None) is not None:
            high = min(high, math.floor(rule.le))
        if getattr(rule, "lt", None) is not None:
            high = min(high, math.ceil(rule.lt) - 1)
        step = math.lcm(step, getattr(rule, "multiple_of", None) or 1)
    return low, high, step


def _fields(record: Any, scope: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments and their types."""
    if issubclass(record, BaseModel):
        return {
            field.alias or name: field.rebuild_annotation()
            for name, field in record.model_fields.items()
        }
    if dataclasses.is_dataclass(record):
        names = [field.name for field in dataclasses.fields(record) if field.init]
    elif issubclass(record, tuple) and hasattr(record, "_fields"):
        names = record._fields
    else:
        raise _Endless
    module = getattr(sys.modules.get(record.__module__), "__dict__", {})
    names_there = module | scope if "<locals>" in record.__qualname__ else scope | module
    try:
        hints = get_type_hints(record, localns=names_there, include_extras=True)
    except NameError:
        raise _Endless from None
    return {name: hints.get(name, Any) for name in names}


def membership(kind: Any) -> Callable[[Any], bool]:
    """A quick test of a label against an endless type: for a forgotten `return`, or a bound."""
    if get_origin(kind) is Annotated and get_args(kind)[0] is int:
        low, high, _ = _limits(get_args(kind)[1:])
        return lambda label: hasattr(label, "__index__") and low <= label <= high
    if kind in (Any, object) or not isinstance(get_origin(kind) or kind, type):
        return lambda label: True
    return lambda label: label is not None or NoneType in get_args(kind)


class Outside(Exception):
    """A label cannot be numbered. The argument names it, and says why."""


class Numbering:
    """Labels and their positions. While `admits` is set, a new label takes the next position."""

    def __init__(self, noun: str, limit: int, admits: Callable[[Any], bool] | None = None) -> None:
        self.noun, self.limit, self.admits = noun, limit, admits
        self.labels: list[Any] = []
        self.positions: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, label: Any) -> int:
        """Number a label that a model has come up with."""
        is_nan = isinstance(label, float) and math.isnan(label)  # which would be new every time
        if self.admits is None or is_nan or not self.admits(label):
            raise Outside(f"{show(label)}, which is not one of the {self.noun}s")
        if (position := len(self.labels)) >= self.limit:
            raise Outside(
                f"{show(label)}, which takes the {self.noun}s past max_states={self.limit:,}: "
                f"bound them, set a horizon, or raise the limit"
            )
        self.positions[label] = position
        self.labels.append(label)
        return position

    def include(self, labels: Iterable[Any]) -> None:
        """Number these too, whether or not the space is open. They must all be new."""
        if added := list(labels):
            self.labels += added
            self.positions = Space(self.labels, self.noun).positions
