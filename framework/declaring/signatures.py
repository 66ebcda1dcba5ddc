"""The names and parameters of a model's methods, and the checks that a class has them right."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Container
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
    "terminal_cost": "final_reward",
    "final_cost": "final_reward",
    "is_terminal": "terminal",
    "is_terminal_state": "terminal",
    "terminal_state": "terminal",
    "terminal_states": "terminal",
    "terminated": "terminal",
    "is_allowed": "allowed",
    "allowed_actions": "allowed",
}
_STAGE_SYNONYMS = {"t", "time", "step", "period", "epoch", "stages", "Stage"}
_LEAST_SIMILARITY = 0.82  # of a misspelling to our name: one letter in six may differ


def takes_stage(method: Callable[..., Any], after: int = 2) -> bool:
    """Whether a parameter named `stage` follows the first `after`, which may have any names."""
    parameters = list(inspect.signature(method).parameters.values())
    return any(
        parameter.name == "stage" and (place >= after or parameter.kind is parameter.KEYWORD_ONLY)
        for place, parameter in enumerate(parameters)
    )


def check_class(model: type, is_pomdp: bool) -> None:
    """Refuse slips that would pass in silence, in what this class and its plain mixins define."""
    mixins = [base for base in model.__bases__ if not issubclass(base, BaseModel)]
    name, members = model.__name__, ChainMap(*(dict(vars(part)) for part in (model, *mixins)))
    for field in inspect.get_annotations(model):
        if field in PARAMETERS or field == "compile":
            raise ModelError(
                f"{name} has a field named like the method {field}(); "
                "define the method, or rename the field"
            )
    if not is_pomdp and "observe" in members:
        raise ModelError(f"{name} defines observe(), but is an MDP; derive it from POMDP")
    for member, value in members.items():
        if member in PARAMETERS:
            _check_signature(name, member, value)
        elif inspect.isroutine(value) or isinstance(value, property):
            _check_spelling(name, member, members)


def check_complete(model: str, methods: Container[str], is_pomdp: bool) -> None:
    """Refuse a model that cannot be compiled with these methods. A base class may lack some."""
    for required in ("initial", "transition", "observe") if is_pomdp else ("initial", "transition"):
        if required not in methods:
            raise ModelError(f"{model} must define {required}()")
    if is_pomdp and "allowed" in methods:
        raise ModelError(
            f"{model} defines allowed(), but a POMDP cannot bar actions by state, "
            "since the state is hidden"
        )
    if not any(name in methods for name in ("reward", "transition_reward", "final_reward")):
        raise ModelError(f"{model} must define reward(), transition_reward() or final_reward()")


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
    if name in STEP_METHODS and _is_out_of_order(name, list(signature.parameters)[1:usual]):
        raise ModelError(
            f"{model}.{name} has its parameters in another order than it is called with: {expected}"
        )
    if not staged and (misnamed := _STAGE_SYNONYMS & {*list(signature.parameters)[usual:]}):
        raise ModelError(f"{model}.{name} is never given {misnamed.pop()}: did you mean stage?")


def _is_out_of_order(method: str, parameters: list[str]) -> bool:
    """Whether the names show a state where the action is passed, or the action where a state is."""
    roles = dict(zip(PARAMETERS[method], parameters, strict=False))
    action = roles.pop("action", None)
    return (
        action in ("state", "next_state")
        or "action" in roles.values()
        or (action in ("s", "s2", "sp") and "a" in roles.values())
    )


def _check_spelling(model: str, name: str, members: Container[str]) -> None:
    if name in ("horizon", "discount"):
        raise ModelError(f"{model}.{name} must be a field, as in `{name}: ... = ...`, not a method")
    close = get_close_matches(name.lower(), PARAMETERS, n=1, cutoff=_LEAST_SIMILARITY)
    meant = _SYNONYMS.get(name, close[0] if close else None)
    if meant and meant not in members and not name.startswith("_"):
        raise ModelError(
            f"{model} defines {name}(), which is never called: did you mean {meant}()? "
            f"If it is a helper, begin its name with an underscore"
        )
