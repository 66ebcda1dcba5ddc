"""Features that need an optional library, which is imported only when they are called."""

from importlib import import_module
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from beliefkit.framework.tabular.model import Model, TabularMDP

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from beliefkit.environments import Environment


def plot(
    subject: Any,
    path: str | PathLike[str] | None = None,
    *,
    kind: str | None = None,
    stage: int = 0,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw an experiment, a solution, a policy, a belief or a simulation; save it if given a path.

    `kind` is "regret" or "posterior" for an experiment, and "policy", "vectors", "graph" or
    "bounds" for a solution. By default it is the first of these that suits the subject.
    """
    return cast("Figure", drawing().draw(subject, path, kind, stage, ax))


def to_gymnasium(model: Model) -> "Environment":
    """The model as a Gymnasium environment."""
    return cast("Environment", _environments().Environment(model))


def from_gymnasium(environment: Any) -> TabularMDP:
    """A toy-text environment as an MDP, whose horizon is the environment's time limit."""
    return cast(TabularMDP, _environments().model_of(environment))


def drawing() -> ModuleType:
    return _require("plot", "matplotlib", "beliefkit.pictures.drawing")


def _environments() -> ModuleType:
    return _require("gym", "gymnasium", "beliefkit.environments")


def _require(extra: str, library: str, module: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library:
            raise
        raise ModuleNotFoundError(
            f"this needs {library}: run `pip install {library}`, "
            f"or install beliefkit with its extra, beliefkit[{extra}]",
            name=library,
        ) from None
