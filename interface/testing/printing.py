"""Models as Python that rebuilds them to the last bit."""

from textwrap import indent
from typing import Any

import numpy as np

from beliefkit.testing.recipes import Keywords

ORDER = (
    "transition", "emission", "reward", "final_reward", "allowed", "terminal", "start",
    "discount", "horizon",
)  # fmt: skip
WIDTH = 72


def model_code(model: Keywords) -> str:
    usual = ["discount"] * (model.get("discount") == 1)
    given = {name: literal(model[name]) for name in ORDER if name in model and name not in usual}
    return call(f"bk.Tabular{'POMDP' if 'emission' in model else 'MDP'}", **given)


def call(function: str, *arguments: str, **keywords: str) -> str:
    parts = [*arguments, *(f"{name}={code}" for name, code in keywords.items())]
    return f"{function}(\n{_lines(parts)})"


def listed(parts: list[str], brackets: str = "[]") -> str:
    line = ", ".join(parts)
    inside = line if len(line) <= WIDTH and "\n" not in line else f"\n{_lines(parts)}"
    return brackets[0] + inside + brackets[1]


def literal(value: Any) -> str:
    if np.ndim(value):
        return listed([literal(part) for part in value])
    plain = np.asarray(value).item()
    return repr(plain + 0.0).removesuffix(".0") if isinstance(plain, float) else repr(plain)


def _lines(parts: list[str]) -> str:
    return indent("".join(f"{part},\n" for part in parts), "    ")
