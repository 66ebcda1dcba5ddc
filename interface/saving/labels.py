"""Recognising labels in another process, where they may print and be ordered differently."""

import dataclasses
from enum import Enum
from hashlib import blake2b
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from beliefkit.framework.labels import Space

Hashes: TypeAlias = NDArray[np.uint64]

_PLAIN = {int, str}


def hashes(space: Space) -> Hashes:
    """[label], all distinct. Files hold these, so they must never change."""
    digests = b"".join([blake2b(_key(label).encode(), digest_size=8).digest() for label in space])
    found = np.frombuffer(digests, "<u8").astype(np.uint64)
    order = np.argsort(found, kind="stable")
    # Labels that share a key are told apart by their order.
    found[order] += (np.arange(len(found)) - found[order].searchsorted(found[order])).astype("u8")
    return found


def _key(label: Any) -> str:
    """Text that is free of addresses, hash order, module names and the last bits of floats."""
    if type(label) in _PLAIN:
        return repr(label)
    if isinstance(label, tuple):
        return f"({','.join(map(_key, label))})"
    if isinstance(label, Enum):
        return f"{type(label).__name__}.{label.name}"
    if isinstance(label, bool | np.bool_):
        return "1" if label else "0"
    if isinstance(label, np.generic) and not isinstance(label.item(), np.generic):
        return _key(label.item())
    if isinstance(label, Real):
        return f"{float(label) + 0.0:.12g}"
    if isinstance(label, frozenset):
        return f"{{{','.join(sorted(map(_key, label)))}}}"
    parts = _parts(label)
    return repr(label) if parts is None else type(label).__name__ + _key(parts)


def _parts(label: Any) -> tuple[Any, ...] | None:
    """What a record is made of. None for anything else, which must print the same every time."""
    if dataclasses.is_dataclass(label) and not isinstance(label, type):
        return tuple(getattr(label, f.name) for f in dataclasses.fields(label) if f.compare)
    if isinstance(label, BaseModel):
        return tuple(value for _, value in label)
    if hasattr(label, "__qualname__"):  # a class or a function
        return (label.__qualname__,)
    if label is not None and repr(label) == object.__repr__(label):
        return tuple(sorted(getattr(label, "__dict__", {}).items()))
    return None
