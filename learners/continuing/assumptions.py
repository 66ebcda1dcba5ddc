"""The models that a continuing task covers: endless, weakly communicating MDPs."""

import numpy as np

from beliefkit.framework.arrays import Flags
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.families.family import Family
from beliefkit.framework.labels import listing, show
from beliefkit.framework.tabular.model import Tabular, compiled_for
from beliefkit.framework.tabular.table import Table
from beliefkit.learners.task import Task
from beliefkit.solvers.chains.graphs import components, reached_from
from beliefkit.solvers.mdp.structure import end_components, state_graph


def own_states(task: Task) -> Flags:
    """[candidate, state]: where each model is weakly communicating. Refuses one that is not.

    That is everywhere, except that a candidate may ignore states which only others can reach.
    """
    in_family = isinstance(task.source, Family)
    named = zip(task.models, task.names, strict=True)
    return np.array([_own_states(model, name, in_family) for model, name in named])


def _own_states(model: Tabular, name: str, in_family: bool) -> Flags:
    model = compiled_for(model, Criterion(average=True))
    if model.terminal.any():
        ends = listing(model.states[state] for state in np.flatnonzero(model.terminal))
        raise ModelError(f"a continuing task never ends, but {name} has terminal states: {ends}")
    table, own = model.table(), np.ones(len(model.states), bool)
    graph = state_graph(table, own[table.state])
    if not components(graph).any():  # every state can reach every other
        return own
    apart = _states_apart(table, own)
    if apart and in_family:
        own = reached_from(graph.matrix(len(own)), model.start > 0)
        apart = _states_apart(table, own)
    if apart:
        first, second = (show(model.states[state]) for state in apart)
        raise ModelError(
            f"{name} is not weakly communicating: a run can stay for ever around state {first} "
            f"or around state {second}, but cannot go back and forth between them, so no "
            f"learner can be sure to reach the best long-run average"
        )
    return own


def _states_apart(table: Table, among: Flags) -> tuple[int, int] | None:
    """States from two different end components, if there are two."""
    component, recurring = end_components(table, among[table.state])
    states = table.state[recurring]
    others = states[component[states] != component[states[0]]]
    return (int(states[0]), int(others[0])) if len(others) else None
