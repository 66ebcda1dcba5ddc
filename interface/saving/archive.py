"""A JSON document with arrays in it, as one file that shows any damage.

The file is a line with the version, a line of JSON that lists each array's type and shape, a line
of JSON with the document, the arrays' bytes, and the SHA-256 of all that.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from beliefkit.framework.errors import ModelError
from beliefkit.framework.files.atomic import replacing

VERSION = 1
_SIGNATURE = b"beliefkit saved file, version "
_ARRAY = "$array"
_DTYPE = re.compile(r"[<>|][biuf][1248]")
_DIGEST_BYTES = 32


def write_archive(document: dict[str, Any], path: str | os.PathLike[str]) -> None:
    arrays: dict[int, tuple[int, Any]] = {}  # by identity, so that a shared array is stored once

    def encode(value: Any) -> Any:
        if not (isinstance(value, np.ndarray | np.generic) and _DTYPE.fullmatch(value.dtype.str)):
            raise ModelError(f"only JSON values and arrays of numbers can be saved, not {value!r}")
        if isinstance(value, np.generic):
            return value.item()
        return {_ARRAY: arrays.setdefault(id(value), (len(arrays), value))[0]}

    body = json.dumps(document, default=encode)
    listed = json.dumps([(array.dtype.str, array.shape) for _, array in arrays.values()])
    digest = hashlib.sha256()
    with replacing(path) as file:
        head = _SIGNATURE + f"{VERSION}\n{listed}\n{body}\n".encode()
        for part in (head, *(array.ravel().data for _, array in arrays.values())):
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def read_archive(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        first = file.readline(len(_SIGNATURE) + 10)
        _check_version(first)
        content = file.read()
    digest = hashlib.sha256(first)
    digest.update(memoryview(content)[:-_DIGEST_BYTES])
    if digest.digest() != content[-_DIGEST_BYTES:]:
        raise ModelError("it is damaged or cut short (its checksum does not match)")
    middle = content.index(b"\n")
    end = content.index(b"\n", middle + 1)
    arrays, offset = [], end + 1
    for dtype, shape in json.loads(content[:middle]):
        if not _DTYPE.fullmatch(dtype):
            raise ValueError(f"{dtype!r} is not a type of number")
        stored = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
        arrays.append(stored.astype(stored.dtype.newbyteorder("=")))  # an aligned, writable copy
        offset += stored.nbytes
    return json.loads(
        content[middle:end], object_hook=lambda d: arrays[d[_ARRAY]] if _ARRAY in d else d
    )


@contextmanager
def expecting_damage() -> Iterator[None]:
    """Around code that takes a document apart. It must run none of the user's model code."""
    try:
        yield
    except ModelError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ModelError(f"it is damaged ({error!r})") from error


def _check_version(line: bytes) -> None:
    if _SIGNATURE.startswith(line):
        raise ModelError("it is empty or cut short")
    if not line.startswith(_SIGNATURE):
        raise ModelError("it was not written by bk.save, or its first line is damaged")
    version = line.removeprefix(_SIGNATURE).strip()
    if version.isdigit() and int(version) > VERSION:
        raise ModelError(
            f"it has format version {int(version)}, from a newer beliefkit; this one reads up to "
            f"version {VERSION}, so upgrade it"
        )
