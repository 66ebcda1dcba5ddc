"""The parts of a solution: the name of each in a file, and the axes of its arrays.

Kernels check no bounds, so every shape and index is checked here as it is loaded. The axes also
say what to rearrange for a model that now lists its labels in another order.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.framework.arrays import Rows
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.policies.mixed import MixedPolicy
from beliefkit.framework.policies.states import RandomisedPolicy, StatePolicy
from beliefkit.framework.policies.vectors import GraphPolicy, VectorPolicy
from beliefkit.framework.tabular.model import Tabular
from beliefkit.saving.fingerprint import Order
from beliefkit.solvers.bounds import Envelope, EnvelopeBounds, StateBounds
from beliefkit.solvers.pomdp.solutions import PointBounds
from beliefkit.solvers.solution import Solution


@dataclass(frozen=True)
class Numbers:
    axes: str  # such as "layer state"; an axis that the model does not fix takes its first size


@dataclass(frozen=True)
class Indices(Numbers):
    into: str
    least: int = 0


@dataclass(frozen=True)
class Offsets:
    """Where each of the `groups` starts among the `items`, and where the last one ends."""

    groups: str
    items: str


@dataclass(frozen=True)
class Beliefs:
    """Sparse rows: [one of `axis`, layer * states + state]."""

    axis: str


@dataclass(frozen=True)
class Part:
    kinds: tuple[str, ...]


_VECTORS = {
    "alpha_vectors": Numbers("node state"),
    "first_node": Offsets("layer", "node"),
    "action": Indices("node", into="action"),
}
_ENVELOPE = Part(("envelope",))

# Files hold these names, so a name and its fields must keep their meaning for ever.
LAYOUTS: dict[str, tuple[type, dict[str, Any]]] = {
    "solution": (
        Solution,
        {
            "method": str,
            "policy": Part(
                (
                    "state policy",
                    "randomised policy",
                    "mixed policy",
                    "vector policy",
                    "graph policy",
                )
            ),
            "bounds": Part(("state bounds", "envelope bounds", "point bounds")),
            "lower": float,
            "upper": float,
            "tolerance": float,
            "history": Numbers("report column"),
            "bias": Numbers("state"),
        },
    ),
    "state policy": (StatePolicy, {"choice": Indices("layer state", into="action")}),
    "randomised policy": (RandomisedPolicy, {"probability": Numbers("layer state action")}),
    "mixed policy": (
        MixedPolicy,
        {"weight": Numbers("component"), "choice": Indices("component state", into="action")},
    ),
    "vector policy": (VectorPolicy, _VECTORS),
    "graph policy": (
        GraphPolicy,
        _VECTORS | {"successor": Indices("node observation", into="node", least=-1)},
    ),
    "state bounds": (StateBounds, dict.fromkeys(("lower", "upper"), Numbers("layer state"))),
    "envelope": (
        Envelope,
        {"vectors": Numbers("vector state"), "first": Offsets("layer", "vector")},
    ),
    "envelope bounds": (
        EnvelopeBounds,
        {"lower": _ENVELOPE, "upper": _ENVELOPE, "slack": Numbers("layer")},
    ),
    "point bounds": (
        PointBounds,
        {
            "lower": _ENVELOPE,
            "corner_values": Numbers("layer state action"),
            "point_values": Numbers("point action"),
            "points": Beliefs("point"),
        },
    ),
}
_KINDS = {record: kind for kind, (record, _) in LAYOUTS.items()}


def packed(record: Any) -> dict[str, Any]:
    if type(record) not in _KINDS:
        raise ModelError(f"a solution with a {type(record).__name__} in it cannot be saved")
    kind = _KINDS[type(record)]
    saved: dict[str, Any] = {"kind": kind}
    for name, layout in LAYOUTS[kind][1].items():
        if (value := getattr(record, name)) is not None:
            saved[name] = packed(value) if isinstance(layout, Part) else value
    return saved


@dataclass(frozen=True)
class Unpacker:
    model: Tabular
    criterion: Criterion
    orders: dict[str, Order]

    def record(self, saved: Any, kinds: tuple[str, ...]) -> Any:
        if saved["kind"] not in kinds:
            raise ValueError(f"found {saved['kind']!r} in place of a {' or '.join(kinds)}")
        record, layouts = LAYOUTS[saved["kind"]]
        sizes = {noun: len(order) for noun, order in self.orders.items()}
        sizes["layer"] = self.criterion.horizon or 1
        known = {"model": self.model, "criterion": self.criterion}
        fields = {f.name: known[f.name] for f in dataclasses.fields(record) if f.name in known}
        for name, layout in layouts.items():
            if name in saved:
                fields[name] = self._field(saved[name], layout, sizes)
        return record(**fields)

    def _field(self, saved: Any, layout: Any, sizes: dict[str, int]) -> Any:
        match layout:
            case Part(kinds):
                return self.record(saved, kinds)
            case Offsets(groups, items):
                first = saved.astype(np.int32, casting="same_kind")
                ends = (first.shape, first[0], first[-1])
                if ends != ((sizes[groups] + 1,), 0, sizes[items]) or (np.diff(first) < 1).any():
                    raise ValueError(f"the {groups}s do not divide up the {items}s")
                return first
            case Indices(axes, into, least):
                indices = self._array(saved, axes, sizes).astype(np.int32, casting="same_kind")
                if ((indices < least) | (indices >= sizes[into])).any():
                    raise ValueError(f"it refers to a missing {into}")
                if into in self.orders:
                    return np.argsort(self.orders[into]).astype(np.int32)[indices]
                return indices
            case Beliefs(axis):
                return self._beliefs(Rows(*saved), axis, sizes)
            case Numbers(axes):
                return self._array(saved, axes, sizes).astype(np.float64, copy=False)
        return layout(saved)

    def _beliefs(self, saved: Rows, axis: str, sizes: dict[str, int]) -> Rows:
        sizes = sizes | {"place": sizes["layer"] * sizes["state"]}
        weight = self._field(saved.weight, Numbers("entry"), sizes)
        first = self._field(saved.first, Offsets(axis, "entry"), sizes)
        layer, state = divmod(
            self._field(saved.column, Indices("entry", "place"), sizes), sizes["state"]
        )
        column = layer * sizes["state"] + np.argsort(self.orders["state"]).astype(np.int32)[state]
        return Rows.of(Rows(first, column, weight).matrix(sizes["place"]))

    def _array(self, array: Any, axes: str, sizes: dict[str, int]) -> Any:
        for place, (axis, size) in enumerate(zip(axes.split(), array.shape, strict=True)):
            if sizes.setdefault(axis, size) != size:
                raise ValueError(f"an array has {size} {axis}s, not {sizes[axis]}")
            if axis in self.orders and (np.diff(self.orders[axis]) < 0).any():
                array = array.take(self.orders[axis], axis=place)
        return array
