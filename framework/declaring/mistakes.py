"""Slips in a model's class that would otherwise pass in silence."""

import inspect
from collections import ChainMap
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

from beliefkit.framework.errors import ModelError

PARAMETERS = {
    "initial": (),
    "transition": ("state", "action"),
    "observe": ("action", "next_state"),
    "reward": ("state", "action"),
    "transition_reward": ("state", "action", "next_state"),
    "final_reward": ("state",),
    "terminal": ("state",),
    "allowed": ("state", "action"),
    "states": (),
    "actions": (),
    "observations": (),
}
STEP_METHODS = ("transition", "observe", "reward", "transition_reward", "allowed")

# What other libraries call our methods.
_SYNONYMS = {
    "observation": "observe",
    "initial_state": "initial",
    "terminal_reward": "final_reward",
    "is_terminal": "terminal",
    "is_terminal_state": "terminal",
    "terminal_state": "terminal",
    "terminal_states": "terminal",
    "terminated": "terminal",
    "is_allowed": "allowed",
    "allowed_actions": "allowed",
}
_STAGE_SYNONYMS = {"t", "time", "step", "period", "epoch", "stages", "Stage"}


def takes_stage(method: Callable[..., Any], after: int = 2) -> bool:
    """Whether `stage` comes after the usual parameters, one of which might be a disease's stage."""
    parameters = list(inspect.signature(method).parameters.values())
    return any(
        parameter.name == "stage" and (place >= after or parameter.kind is parameter.KEYWORD_ONLY)
        for place, parameter in enumerate(parameters)
    )


def check_class(model: type, hidden: bool) -> None:
    """Look over what this class and its plain mixins define. `hidden` says that it is a POMDP."""
    mixins = [base for base in model.__bases__ if not issubclass(base, BaseModel)]
    name, members = model.__name__, ChainMap(*(dict(vars(part)) for part in (model, *mixins)))
    for field in inspect.get_annotations(model):
        if field in PARAMETERS or field == "compile":
            raise ModelError(
                f"{name} has a field named like the method {field}(); rename the field"
            )
    if not hidden and "observe" in members:
        raise ModelError(f"{name} defines observe(), but is an MDP; derive it from POMDP")
    for member, value in members.items():
        if member in PARAMETERS:
            _check_signature(name, member, value)
        elif inspect.isroutine(value) or isinstance(value, property):
            _check_spelling(name, member, members)


def _check_signature(model: str, name: str, method: Any) -> None:
    expected = f"{name}({', '.join(('self', *PARAMETERS[name]))})"
    if isinstance(method, property):
        raise ModelError(f"{model}.{name} must be the method {expected}, not a property")
    if not inspect.isfunction(method):
        return
    signature, usual = inspect.signature(method), len(PARAMETERS[name]) + 1
    staged = takes_stage(method, usual)
    if staged and name not in STEP_METHODS:
        raise ModelError(f"{model}.{name} cannot take a stage; only {', '.join(STEP_METHODS)} can")
    try:
        signature.bind("self", *PARAMETERS[name], **({"stage": 0} if staged else {}))
    except TypeError:
        if name in STEP_METHODS:
            expected += ", with or without a last parameter named stage"
        raise ModelError(f"{model}.{name} must be {expected}") from None
    if not staged and (misnamed := _STAGE_SYNONYMS & {*list(signature.parameters)[usual:]}):
        raise ModelError(f"{model}.{name} is never given {misnamed.pop()}: did you mean stage?")


def _check_spelling(model: str, name: str, members: Any) -> None:
    if name in ("horizon", "discount"):
        raise ModelError(f"{model}.{name} must be a field, as in `{name}: ... = ...`, not a method")
    close = get_close_matches(name.lower(), PARAMETERS, n=1, cutoff=0.82)
    meant = _SYNONYMS.get(name, close[0] if close else None)
    if meant and meant not in members and not name.startswith("_"):
        raise ModelError(
            f"{model} defines {name}(), which is never called: did you mean {meant}()? "
            f"If it is a helper, begin its name with an underscore"
        )
