"""`check_model` and `findings`: what is wrong with a model, and what only looks odd."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Flags, SparseMatrix
from beliefkit.framework.declaring.model import Declared
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import END, Space, listing
from beliefkit.framework.tabular import Model, Tabular, own_criterion
from beliefkit.solvers.bounds import StateBounds
from beliefkit.solvers.chains.graphs import reached_from
from beliefkit.solvers.mdp.methods import auto as solve_mdp
from beliefkit.solvers.solve import prepare
from beliefkit.testing.repeatability import unrepeatable_methods


@dataclass(frozen=True)
class Finding:
    """A fault makes answers meaningless. A note is often a slip, but a sound model may have it."""

    fault: bool
    law: str
    message: str

    def __str__(self) -> str:
        return f"{'fault' if self.fault else 'note'}: {self.law}: {self.message}"


def check_model(model: Model, *, strict: bool = False) -> None:
    """Raise `AssertionError` if the model has a fault, or with `strict`, any finding at all."""
    __tracebackhide__ = True
    own_criterion(model)
    try:
        found = findings(model)
    except Exception as error:
        cause = str(error) if isinstance(error, ModelError) else repr(error)
        lines = [f"The model does not compile: {cause}", *getattr(error, "__notes__", ())]
        raise AssertionError("\n".join(lines)) from error
    if any(finding.fault or strict for finding in found):
        raise AssertionError("\n".join(["The model fails its check.", *map(str, found)]))


def findings(model: Model) -> list[Finding]:
    """Faults first, and then notes. A model that does not compile raises `ModelError`."""
    own_criterion(model)
    if isinstance(model, Declared) and (unrepeatable := unrepeatable_methods(model)):
        # The tables would be one arbitrary draw, so nothing more is worth saying about them.
        return [Finding(True, "not deterministic", message) for message in unrepeatable]
    tabular = model.compile()
    moves = _moves(tabular)
    reachable = reached_from(moves, tabular.start > 0)
    return [
        *_dead_ends(tabular, moves, reachable),
        *_unreachable(tabular, reachable),
        *_idle_actions(tabular),
        *_idle_rewards(tabular),
    ]


def _dead_ends(model: Tabular, moves: SparseMatrix, reachable: Flags) -> Iterator[Finding]:
    exits = model.terminal | (np.diff(moves.indptr) == 0)  # unexplored states may lead anywhere
    if not model.terminal.any():
        stuck = reachable & (np.diff(moves.indptr) == 1) & (moves.diagonal() > 0)
        if stuck.any() and len(model.states) > 1:
            message = f"no action ever leaves {_named(model.states, stuck)}"
            yield Finding(False, "dead end", f"{message}; should it be terminal?")
        return
    stuck = reachable & ~reached_from(moves.T, exits)
    message = f"no terminal state can be reached from {_named(model.states, stuck)}"
    try:
        losing = stuck & _losing_for_ever(model)
    except ModelError as refusal:
        yield Finding(True, "no total", str(refusal))
        losing = np.zeros_like(stuck)
    if losing.any():
        yield Finding(True, "dead end", f"{message}, so the rewards there have no total")
    elif stuck.any():
        yield Finding(False, "dead end", message)


def _losing_for_ever(model: Tabular) -> Flags:
    """[state], with the state seen. Whether rewards add up is for a solver to say, or refuse."""
    if (criterion := own_criterion(model)).kind != "total":
        return np.zeros(len(model.states), bool)
    problem = prepare(model, criterion).problem
    try:
        bounds = solve_mdp(problem).bounds
    finally:
        problem.clock.stop()
    assert isinstance(bounds, StateBounds)
    return np.asarray(bounds.upper[0] == -np.inf)


def _unreachable(model: Tabular, reachable: Flags) -> Iterator[Finding]:
    if not reachable.all():
        message = f"no policy leads from the start to {_named(model.states, ~reachable)}"
        yield Finding(False, "unreachable state", message)
    silent = np.array([label is not END for label in model.observations], bool)
    for table in model.tables:
        if table.emission is not None:
            silent[table.emission.column] = False
    if silent.any():
        message = f"nothing ever gives {_named(model.observations, silent)}"
        yield Finding(False, "unused observation", message)


def _idle_actions(model: Tabular) -> Iterator[Finding]:
    states, actions = len(model.states), len(model.actions)
    digests, used = [hashlib.sha256() for _ in range(actions)], np.zeros(actions, bool)
    for table in model.tables:
        moves = table.transition.matrix(states)
        live = np.flatnonzero(~model.terminal[table.state])
        counts = np.bincount(table.action[live], minlength=actions)
        used |= counts > 0
        by_action = np.split(live[np.argsort(table.action[live], kind="stable")], counts.cumsum())
        for action, (digest, pairs) in enumerate(zip(digests, by_action, strict=False)):
            rows = [moves[pairs]]
            if table.emission is not None:
                sensor = table.emission.matrix(len(model.observations))
                rows.append(sensor[action * states : (action + 1) * states])
            parts = [part for row in rows for part in (row.indptr, row.indices, row.data)]
            for part in (table.state[pairs], table.reward[pairs] + 0.0, *parts):
                digest.update(np.asarray(part).tobytes())
    alike = defaultdict(list)
    for action in np.flatnonzero(used).tolist():
        alike[digests[action].digest()].append(model.actions[action])
    for group in alike.values():
        if len(group) > 1:
            yield Finding(False, "duplicate actions", f"{listing(group)} do the same everywhere")
    if not used.all():
        yield Finding(False, "unused action", f"no state allows {_named(model.actions, ~used)}")


def _idle_rewards(model: Tabular) -> Iterator[Finding]:
    if model.final_reward.any() and model.horizon is None:
        yield Finding(False, "unused reward", "with no horizon, the final reward is never paid")
    if not model.final_reward.any() and not any(table.reward.any() for table in model.tables):
        yield Finding(False, "no reward", "every expected reward is 0, so any policy is optimal")


def _moves(model: Tabular) -> SparseMatrix:
    """[state, next]: positive where some action, at some stage, can make that move."""
    states = len(model.states)
    moves = sparse.csr_array((states, states))
    for table in model.tables:
        known = np.ones(states) if table.unexplored is None else 1.0 * ~table.unexplored
        pairs = np.arange(len(table.state))
        gather = sparse.csr_array((known[table.state], pairs, table.first_pair))
        moves += gather @ table.transition.matrix(states)
    moves.eliminate_zeros()
    return moves


def _named(space: Space, chosen: Flags) -> str:
    labels = [space[index] for index in np.flatnonzero(chosen)]
    return f"the {space.noun}{'s' * (len(labels) > 1)} {listing(labels)}"
