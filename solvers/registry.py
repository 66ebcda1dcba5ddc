"""Every solving method, by name."""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Literal, TypeAlias, get_args

from beliefkit.framework.criterion import CriterionKind
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import listing
from beliefkit.solvers.problem import EXACT, Problem
from beliefkit.solvers.solution import Solution

ModelKind: TypeAlias = Literal["mdp", "pomdp"]
Solver: TypeAlias = Callable[[Problem], Solution]


@dataclass(frozen=True)
class Method:
    name: str
    kind: ModelKind
    criteria: frozenset[CriterionKind]
    run: Solver
    relative_tolerance: float
    converges: bool  # False for a method that only bounds the optimum, however long it runs
    takes_constraints: bool


_METHODS: list[Method] = []


def solver(
    name: str,
    kind: ModelKind,
    criteria: Iterable[CriterionKind],
    *,
    relative_tolerance: float = EXACT,
    converges: bool = True,
    takes_constraints: bool = False,
) -> Callable[[Solver], Solver]:
    """Register a function as `method=name`. One name may have a function for each criterion."""
    served = frozenset(criteria)
    if kind not in get_args(ModelKind) or not served or served - set(get_args(CriterionKind)):
        raise ModelError(
            f"the solver {name!r} needs the kind 'mdp' or 'pomdp' and a list of criteria from "
            f"{listing(get_args(CriterionKind))}, not {kind!r} and {criteria!r}"
        )

    def register(run: Solver) -> Solver:
        method = Method(name, kind, served, run, relative_tolerance, converges, takes_constraints)
        _METHODS.append(method)
        return run

    return register


def methods(kind: str) -> list[Method]:
    """The methods for `"mdp"` or `"pomdp"`."""
    _import_all(f"beliefkit.solvers.{kind}")
    return [method for method in _METHODS if method.kind == kind]


@cache
def _import_all(package: str) -> None:
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
