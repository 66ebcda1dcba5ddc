"""`save` and `load`."""

import os
from typing import Any

from beliefkit.framework.errors import ModelError
from beliefkit.framework.families.family import Family
from beliefkit.framework.tabular.model import Model
from beliefkit.learners.learner import Agent
from beliefkit.saving.agents import agent_document, restore_agent
from beliefkit.saving.archive import expecting_damage, read_archive, write_archive
from beliefkit.saving.solutions import restore_solution, solution_document
from beliefkit.solvers.solution import Solution


def save(obj: Solution | Agent, path: str | os.PathLike[str]) -> None:
    """Store a solution or a learner. An earlier file stays whole until the new one is on disk."""
    if isinstance(obj, Solution):
        write_archive(solution_document(obj), path)
    elif isinstance(obj, Agent):
        write_archive(agent_document(obj), path)
    else:
        raise ModelError(
            f"only what bk.solve or bk.learner returns can be saved, not a {type(obj).__name__}; "
            "bk.write stores a model"
        )


def load(path: str | os.PathLike[str], model_or_family: Model | Family) -> Any:
    """The solution or the learner that was saved for this model or family."""
    try:
        with expecting_damage():
            document = read_archive(path)
            restore = restore_solution if "solution" in document else restore_agent
        return restore(document, model_or_family)
    except ModelError as error:
        raise ModelError(f"cannot load {path}: {error}") from error.__cause__
