"""The models that a continuing task covers, and what each step in one of them costs."""

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Rows, starts
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.errors import ModelError
from beliefkit.framework.family import Family
from beliefkit.framework.labels import Space, listing, show
from beliefkit.framework.policies.states import StatePolicy
from beliefkit.framework.table import Table
from beliefkit.framework.tabular import Tabular, compiled_for
from beliefkit.learners.task import Task
from beliefkit.solvers.chains.chain import Chain
from beliefkit.solvers.chains.graphs import reached_from
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.bellman import Choices
from beliefkit.solvers.mdp.improvement import advantages, improve
from beliefkit.solvers.mdp.structure import end_components, state_graph
from beliefkit.solvers.mdp.unichain import MOST_ROUNDS
from beliefkit.solvers.solve import solve


def scopes_of(task: Task) -> list[Flags]:
    """[candidate][state]: where it is weakly communicating. Refuses what is not covered."""
    scopes = []
    for given, name in zip(task.models, task.names, strict=True):
        model = compiled_for(given, Criterion(average=True))
        if model.terminal.any():
            ends = listing(model.states[state] for state in np.flatnonzero(model.terminal))
            raise ModelError(
                f"a continuing task never ends, but {name} has terminal states: {ends}"
            )
        scope = np.ones(len(model.states), bool)
        apart = _states_apart(model.table(), scope)
        if apart and isinstance(task.source, Family):  # some states may be other candidates' only
            scope = _reachable(model)
            apart = _states_apart(model.table(), scope)
        if apart:
            first, second = (show(model.states[state]) for state in apart)
            raise ModelError(
                f"{name} is not weakly communicating: a run can stay for ever around state {first} "
                f"or around state {second}, but cannot go back and forth between them, so no "
                f"learner can be sure to reach the best long-run average"
            )
        scopes.append(scope)
    return scopes


def gaps_of(task: Task) -> Floats:
    """[candidate, pair]: gain + bias(s) - r(s, a) - P(s, a) · bias, 0 for a best action."""
    gaps = np.zeros((len(task.models), len(task.models[0].table().action)))
    for own, model, scope in zip(gaps, task.models, task.shared(scopes_of), strict=True):
        own[scope[model.table().state]] = _gaps(_within(model, scope))
    return gaps


def _gaps(model: Tabular) -> Floats:
    """A policy with the best gain may still dawdle on its way, so its bias is improved further."""
    solution, table = solve(model, average=True), model.table()
    assert solution.bias is not None and isinstance(solution.policy, StatePolicy)
    choices, bias, first = Choices.of(table), solution.bias, table.first_pair[:-1]
    states = np.arange(len(first), dtype=np.int32)
    pairs = table.pairs(states, solution.policy.choice[0])
    for _ in range(MOST_ROUNDS):
        advantage = advantages(choices, bias, 1.0)
        best = np.maximum.reduceat(advantage, first)
        if np.ptp(best) <= solution.tolerance or not improve(
            choices, bias, solution.tolerance, pairs
        ):
            break
        _, bias = Chain(table.transition, pairs, Clock()).gain_and_bias(table.reward[pairs])
    return np.asarray(best[table.state] - advantage)


def _within(model: Tabular, scope: Flags) -> Tabular:
    """The model on closed states, with rewards centred so an offset costs no digits."""
    table = model.table()
    pairs = np.flatnonzero(scope[table.state])
    inner = Table(
        starts(np.diff(table.first_pair)[scope]),
        table.action[pairs],
        table.reward[pairs] - np.quantile(table.reward[pairs], 0.75, method="higher"),
        Rows.of(table.transition.matrix(len(scope))[pairs][:, scope]),
    )
    fields = {name: getattr(model, name)[scope] for name in ("start", "final_reward", "terminal")}
    states = Space([model.states[state] for state in np.flatnonzero(scope)], "state")
    spaces = {"states": states, "actions": model.actions, "observations": model.observations}
    return model.from_tables(tables=(inner,), name=model.name, **spaces, **fields)


def _states_apart(table: Table, scope: Flags) -> list[int]:
    """States from two different end components, if there are two."""
    component, lasting = end_components(table, scope[table.state])
    states = table.state[lasting]
    others = states[component[states] != component[states[0]]]
    return [int(states[0]), int(others[0])] if len(others) else []


def _reachable(model: Tabular) -> Flags:
    table = model.table()
    graph = state_graph(table, np.ones(len(table.action), bool))
    return reached_from(graph.matrix(len(model.states)), model.start > 0)
