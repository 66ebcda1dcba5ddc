"""Between the arrays that users hold and the sparse tables that we keep."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from beliefkit.framework.arrays import Flags, Floats, Rows, starts
from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import END, Space, show
from beliefkit.framework.table import FLOAT_ROUNDING, Table, is_dust, normalise, require_finite

if TYPE_CHECKING:
    from beliefkit.framework.tabular import Tabular


@dataclass(frozen=True, eq=False)
class Arguments:
    """The arguments of `TabularMDP` and `TabularPOMDP`."""

    transition: Any
    reward: Any
    start: Any
    discount: float
    horizon: int | None
    final_reward: Any
    transition_reward: Any
    allowed: Any
    terminal: Any
    states: Any
    actions: Any
    emission: Any = None
    observations: Any = None

    def keywords(self) -> dict[str, Any]:
        """Ready to pass to the constructor."""
        return {name: value for name, value in vars(self).items() if value is not None}


# The axes of each argument that may also have a leading stage axis.
_STEP_AXES = {"transition": 3, "transition_reward": 3, "emission": 3, "reward": 2, "allowed": 2}
MAX_DENSE = 1_000_000_000  # numbers that `dense()` spells out


def fields_of(given: Arguments) -> dict[str, Any]:
    """Check the arguments, and give the fields of a `Tabular`."""
    if given.reward is None and given.transition_reward is None and given.final_reward is None:
        raise ModelError("give at least one of reward, transition_reward and final_reward")
    steps, staged = _steps(given)
    action_count, state_count, _ = _shape(steps[0].transition, "transition")
    states = _space(given.states, state_count, "state")
    actions = _space(given.actions, action_count, "action")
    terminal = _terminal(given.terminal, states)
    observations = Space((), "observation")
    if given.emission is not None:
        count = _shape(steps[0].emission, "emission")[2]
        observations = _space(given.observations, count, "observation")
    seen = observations
    if observations and terminal.any() and END not in observations.positions:
        seen = Space((*observations, END), "observation")

    tables = []
    for stage, step in enumerate(steps):
        when = f" at stage {stage}" if staged else ""
        table = _table(step, states, actions, terminal, when)
        if observations:
            emission = _emission(step, states, actions, len(observations), seen, terminal, when)
            table = replace(table, emission=emission)
        tables.append(table)
    final_reward = np.where(terminal, 0.0, _array(given.final_reward, "final_reward", states))
    require_finite(final_reward, lambda state: f"the final reward of {show(states[state])}")
    start = np.full(state_count, 1 / state_count) if given.start is None else given.start
    return {
        "states": states,
        "actions": actions,
        "observations": seen,
        "tables": tuple(tables),
        "start": distribution(start, states, "start"),
        "final_reward": final_reward,
        "terminal": terminal,
        "discount": given.discount,
        "horizon": given.horizon,
        "staged": staged,
    }


def distribution(given: Any, space: Space, name: str) -> Floats:
    """A checked probability vector, from a vector or from a mapping of labels."""
    if hasattr(given, "items"):
        given = space.spread(dict(given.items()))
    vector = _array(given, name, space)
    if vector.min() >= 0 and abs((total := vector.sum()) - 1) <= FLOAT_ROUNDING:
        return np.asarray(vector / total)
    rows = _probabilities(Rows.of(vector[None]), lambda _: name, space)
    return np.asarray(np.bincount(rows.column, rows.weight, len(space)), np.float64)


def arguments_of(model: "Tabular") -> Arguments:
    states, actions = len(model.states), len(model.actions)
    stages = len(model.tables)
    if (size := stages * actions * states * max(states, len(model.observations))) > MAX_DENSE:
        raise ModelError(
            f"a dense array of {model.name} would hold {size:,} numbers, "
            f"and the limit is {MAX_DENSE:,}"
        )
    transition = np.zeros((stages, actions, states, states))
    reward = np.zeros((stages, states, actions))
    allowed = np.zeros((stages, states, actions), bool)
    emission = np.zeros((stages, actions, states, len(model.observations)))
    for stage, table in enumerate(model.tables):
        transition[stage, table.action, table.state] = table.transition.matrix(states).toarray()
        reward[stage, table.state, table.action] = table.reward
        allowed[stage, table.state, table.action] = True
        if table.emission is not None:
            rows = table.emission.matrix(len(model.observations))
            emission[stage] = rows.toarray().reshape(actions, states, -1)
    kept = slice(None) if model.staged else 0
    hidden = model.kind == "pomdp"
    return Arguments(
        transition=transition[kept],
        reward=reward[kept],
        start=model.start.copy(),
        discount=model.discount,
        horizon=model.horizon,
        final_reward=model.final_reward.copy(),
        transition_reward=None,
        allowed=allowed[kept],
        terminal=model.terminal.copy(),
        states=model.states,
        actions=model.actions,
        emission=emission[kept] if hidden else None,
        observations=model.observations if hidden else None,
    )


def _steps(given: Arguments) -> tuple[list[Arguments], bool]:
    """The arguments of each stage, and whether they differ by stage."""
    staged = {
        name: value
        for name, axes in _STEP_AXES.items()
        if _axes(value := getattr(given, name)) == axes + 1
    }
    for name, value in staged.items():
        if len(value) != given.horizon:
            raise ModelError(
                f"{name} has one axis more than usual, which stands for {len(value)} stages, "
                f"but the horizon is {given.horizon}"
            )
    count = given.horizon if staged and given.horizon else 1
    steps = [replace(given, **{n: v[stage] for n, v in staged.items()}) for stage in range(count)]
    return steps, bool(staged)


def _table(step: Arguments, states: Space, actions: Space, terminal: Flags, when: str) -> Table:
    allowed = np.ones((len(states), len(actions)), bool)
    if step.allowed is not None:
        allowed = _flags(step.allowed, "allowed", states, actions) | terminal[:, None]
    if step.emission is not None and not allowed.all():
        raise ModelError("a POMDP cannot bar actions by state, since the state is hidden")
    if not (able := allowed.any(axis=1)).all():
        raise ModelError(f"no action is allowed in state {show(states[able.argmin()])}{when}")
    state, action = np.nonzero(allowed)
    ended = terminal[state]

    def where(pair: int) -> str:
        return f"state {show(states[state[pair]])}, action {show(actions[action[pair]])}{when}"

    shape = (len(actions), len(states), len(states))
    source = action * len(states) + state
    loops = Rows.certain(np.arange(len(states)))
    moves = Rows.stacked([*_blocks(step.transition, "transition", shape), loops])
    transition = _probabilities(
        moves.take(np.where(ended, len(actions) * len(states) + state, source)),
        lambda pair: f"the transition from {where(pair)}",
        states,
    )
    reward = np.where(ended, 0.0, _array(step.reward, "reward", states, actions)[state, action])
    require_finite(reward, lambda pair: f"the reward of {where(pair)}")
    realised = None
    if step.transition_reward is not None:
        pair = transition.owners()
        paid = Rows.stacked(_blocks(step.transition_reward, "transition_reward", shape))
        extra = np.where(
            ended[pair], 0.0, paid.matrix(len(states))[source[pair], transition.column]
        )
        with np.errstate(over="ignore"):
            realised = reward[pair] + extra
        require_finite(realised, lambda entry: f"the transition reward of {where(pair[entry])}")
        reward = reward + transition.sums(transition.weight * extra)
    first_pair = starts(allowed.sum(axis=1))
    return Table(first_pair, action.astype(np.int32), reward, transition, None, realised)


def _emission(
    step: Arguments,
    states: Space,
    actions: Space,
    given_count: int,
    observations: Space,
    terminal: Flags,
    when: str,
) -> Rows:
    count = len(actions) * len(states)
    blocks = _blocks(step.emission, "emission", (len(actions), len(states), given_count))
    if terminal.any():
        blocks.append(Rows.certain([observations.position(END)]))
    chosen = np.where(np.tile(terminal, len(actions)), count, np.arange(count))
    return _probabilities(
        Rows.stacked(blocks).take(chosen),
        lambda row: (
            f"the emission after action {show(actions[row // len(states)])} "
            f"in state {show(states[row % len(states)])}{when}"
        ),
        observations,
    )


def _probabilities(rows: Rows, name_row: Callable[[int], str], columns: Space) -> Rows:
    if rows.weight.min(initial=0) < 0:
        rows = rows.keep(~is_dust(rows.weight))
    return normalise(rows, name_row, lambda column: show(columns[column]))


def _blocks(matrices: Any, name: str, shape: tuple[int, int, int]) -> list[Rows]:
    """A copy of each action's matrix."""
    if (found := _shape(matrices, name)) != shape:
        raise ModelError(f"{name} has shape {found}, but {shape} is needed")
    return [Rows.of(m.copy() if sparse.issparse(m) else _numbers(m, name)) for m in matrices]


def _shape(matrices: Any, name: str) -> tuple[int, int, int]:
    if _axes(matrices) == 3:
        shapes = [(m if hasattr(m, "shape") else _numbers(m, name)).shape for m in matrices]
        if len(set(shapes)) == 1 and all(shapes[0]):
            return len(shapes), shapes[0][0], shapes[0][1]
    raise ModelError(f"{name} needs one matrix for each action, all of one shape and none empty")


def _axes(given: Any) -> int:
    holds_objects = isinstance(given, np.ndarray) and given.dtype == object and given.ndim > 0
    if holds_objects or isinstance(given, list | tuple):
        return 1 + (_axes(given[0]) if len(given) else 0)
    return int(getattr(given, "ndim", 0))


def _numbers(given: Any, name: str) -> Floats:
    try:
        return np.array(given.toarray() if sparse.issparse(given) else given, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"{name} must be a rectangular array of numbers") from None


def _array(given: Any, name: str, *axes: Space) -> Floats:
    shape = tuple(map(len, axes))
    if given is None:
        return np.zeros(shape)
    array = _numbers(axes[0].spread(given) if isinstance(given, Mapping) else given, name)
    if array.shape != shape:
        layout = ", ".join(axis.noun for axis in axes)
        raise ModelError(f"{name} has shape {array.shape}, but [{layout}] is {shape}")
    return array


def _flags(given: Any, name: str, *axes: Space) -> Flags:
    array = _array(given, name, *axes)
    if (other := (array != 0) & (array != 1)).any():
        raise ModelError(f"{name} must hold True or False, not {array[other][0]:g}")
    return np.asarray(array == 1)


def _space(labels: Any, count: int, noun: str) -> Space:
    if labels is None:
        return Space(range(count), noun)
    if not isinstance(labels, Iterable) or isinstance(labels, set | frozenset):
        raise ModelError(f"{noun}s= needs a list of labels in the arrays' order, not {labels!r}")
    space = Space(labels, noun)
    if len(space.positions) != count:
        raise ModelError(f"{len(space)} {noun}s are named, but the arrays have {count}")
    return space


def _terminal(given: Any, states: Space) -> Flags:
    """From a flag for each state, in order or by label, or from the terminal states' labels."""
    if given is None or isinstance(given, Mapping):
        return _flags(given, "terminal", states)
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ModelError(f"terminal needs a flag for each state or a list of states, not {given!r}")
    items = list(given)
    is_mask = any(isinstance(item, bool | np.bool_) for item in items) or (
        len(items) == len(states) and all(item in (0, 1) for item in items)
    )
    if is_mask and not isinstance(given, set | frozenset):
        return _flags(items, "terminal", states)
    return _flags(dict.fromkeys(items, True), "terminal", states)
