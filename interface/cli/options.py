"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from beliefkit.extras import drawing, plot
from beliefkit.framework.errors import ModelError
from beliefkit.pictures.dot import to_dot

ModelSource = Annotated[
    str, Argument(metavar="MODEL", help="A .pomdp file, a built-in name, or path.py:Class.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Set one of the model's parameters. Repeatable."),
]
Horizon = Annotated[
    float | None, Option(metavar="N", help="The number of decisions; inf clears the model's own.")
]
Discount = Annotated[float | None, Option(help="Overrides the model's discount.")]
Average = Annotated[bool, Option("--average", help="Maximise long-run average reward (MDPs).")]
MethodName = Annotated[str, Option(help="How to solve; `beliefkit list` shows the methods.")]
Tolerance = Annotated[
    float | None,
    Option(help="The largest accepted upper - lower. [default: relative to the value]"),
]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="Then stop with the best so far. [default: 60]")
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Save a picture, such as a .png, .svg or .pdf.")
]


def check_outputs(*paths: Path | None) -> None:
    """Refuse, before the long work, a file that could not be written after it."""
    for path in paths:
        if path is not None and (path.is_dir() or not path.parent.is_dir()):
            reason = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise ModelError(f"cannot write {path}: {reason}")


def check_picture(path: Path | None, kind: str | None = None, kinds: tuple[str, ...] = ()) -> None:
    """Likewise for a picture, which may be one of `kinds`."""
    check_outputs(path)
    if kind is not None and path is None:
        raise ModelError("--plot-kind goes with --plot FILE")
    if kind is not None and kind not in kinds:
        raise ModelError(f"there is no picture {kind!r}; choose from {', '.join(kinds)}")
    if path is not None and not (_is_dot(path) and "graph" in kinds):
        drawing().image_format(path)


def save_picture(subject: Any, path: Path | None, kind: str | None = None) -> None:
    if path is not None and _is_dot(path):
        path.write_text(to_dot(subject), encoding="utf-8")
    elif path is not None:
        plot(subject, path, kind=kind)


def _is_dot(path: Path) -> bool:
    return path.suffix.lower() in (".dot", ".gv")
