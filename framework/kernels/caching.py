"""Keeping compiled kernels on disk, without ever using a stale one.

numba checks only a kernel's own file, although the machine code holds the kernels, constants and
records that it uses from other files. So the name on disk carries a digest of those too.
"""

import hashlib
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any


def cache_on_disk(kernel: Any) -> None:
    # With nowhere to write, neither beside the source nor at home, each process compiles afresh.
    with suppress(RuntimeError, OSError):
        function = kernel.py_func
        function.__qualname__ += f"_{_digest(function.__module__)}"
        kernel.enable_caching()


@cache
def _digest(name: str) -> str:
    """Of a module's source, and of the source of all our modules that it imports."""
    module = sys.modules[name]
    source = Path(module.__file__ or "").read_text(encoding="utf-8")
    imported = set(re.findall(r"^from (\S+) import", source, re.MULTILINE))
    if not hasattr(module, "__path__"):  # a package holds whichever of its modules are loaded
        imported |= {m.__name__ for m in vars(module).values() if isinstance(m, ModuleType)}
    ours = sorted(other for other in imported if other.startswith("beliefkit."))
    return hashlib.sha256("".join([source, *map(_digest, ours)]).encode()).hexdigest()[:8]
