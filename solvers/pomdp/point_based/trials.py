"""Beliefs met on simulated runs from the start."""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows
from beliefkit.framework.kernels import Alarm, has_rung, inner_kernel, kernel, wide
from beliefkit.framework.sampling import draw
from beliefkit.solvers.pomdp.cells import Cells
from beliefkit.solvers.pomdp.dynamics import Dynamics, Outcomes, every_row, foresight, split
from beliefkit.solvers.pomdp.point_based.backups import Shelf, best_node
from beliefkit.solvers.pomdp.point_based.lower import LowerBound
from beliefkit.solvers.problem import Problem

# Who picks an action: the policy so far; the upper bound at the belief, one step ahead of it, or at
# the true state (as in forward search value iteration); or chance.
POLICY, GREEDY, OPTIMIST, ORACLE, CHANCE = range(5)
# [kind of run, guide]: the chance of each guide at a step
GREEDY_GUIDE = np.array([[0.0, 1.0, 0.0, 0.0, 0.0]])
MIXED_GUIDES = np.array(
    [
        [0.0, 0.0, 1.0, 0.0, 0.0],
        [0.0, 0.0, 0.0, 1.0, 0.0],
        [0.5, 0.0, 0.25, 0.25, 0.0],
        [0.9, 0.0, 0.0, 0.05, 0.05],
    ]
)


def rehearse(
    problem: Problem, lower: LowerBound, informed: Floats, rounds: int, greedy: bool = False
) -> None:
    """Improve the lower bound along runs alone; if `greedy`, only by the informed action."""
    upper = float((lower.start.matrix(len(informed)) @ informed).max())
    random = np.random.default_rng(0)
    for number in range(rounds):
        if problem.report(before := lower.plan.value, upper):
            return
        guides = GREEDY_GUIDE if greedy else np.roll(MIXED_GUIDES, -number, axis=0)
        met = explore(lower, informed, guides, 100, lower.gap_to(upper), 1e-12, random)
        hopes = met.matrix(len(informed)) @ informed
        if greedy:
            hopes[np.arange(hopes.shape[1]) != hopes.argmax(axis=1)[:, None]] = -np.inf
        lower.improve(met, hopes, upper)
        if greedy and number > 0 and lower.plan.value - before < 1e-3 * (upper - lower.plan.value):
            return


def explore(
    lower: LowerBound,
    informed: Floats,
    guides: Floats,
    count: int,
    gap: float,
    negligible: float,
    random: np.random.Generator,
) -> Rows:
    """Two whole runs and `count` more beliefs, last first, as they are best backed up.

    Runs take the rows of `guides` in turn. One ends once little of `gap` can lie beyond it.
    """
    ahead = foresight(lower.dynamics)
    whole = ahead if lower.dynamics.following[-1] < 0 else min(ahead, 300)
    steps = min(count + 2 * int(whole), lower.most_beliefs)
    room = steps * lower.cells.width
    met = Rows(np.zeros(steps + 1, np.int32), np.empty(room, np.int32), np.empty(room))
    count = _runs(
        lower.dynamics, lower.cells, lower.shelf, lower.controller.action, informed, lower.start,
        Rows.of(guides), random.random((steps, 5)), max(int(ahead), steps // 4), 0.05 * gap,
        0.1 * negligible, met, lower.room, np.empty(len(lower.shelf.node)), lower.clock.alarm(),
    )  # fmt: skip
    return met.take(every_row(met)[:count][::-1])


@kernel(_nrt=False)
def _runs(
    dynamics: Dynamics,
    cells: Cells,
    shelf: Shelf,
    node_action: Indices,
    informed: Floats,
    start: Rows,
    guides: Rows,
    draws: Floats,
    longest: int,
    negligible_gap: float,
    negligible_chance: float,
    met: Rows,
    outcomes: Outcomes,
    sums: Floats,
    alarm: Alarm,
) -> int:
    """Fill a row of `met` for each row of `draws`, and say how many there was time for."""
    joint, actions = outcomes.joint, informed.shape[1]
    place, seen, depth, run, weight = wide(0), wide(0), 0, 0, 1.0
    for step in range(len(draws)):
        if depth == 0:
            seen, weight = 0, 1.0
            place = start.column[draw(start, 0, draws[step, 0])]
        _append(joint if depth else start, seen, negligible_chance, met, step)
        if has_rung(alarm):
            return step + 1
        node, lower = best_node(cells, shelf, met, step, sums)
        action, upper = _best_action(informed, met, step)
        guide = guides.column[draw(guides, run % (len(guides.first) - 1), draws[step, 1])]
        if guide == POLICY:
            action = node_action[node]
        elif guide == OPTIMIST:
            action = _look_ahead(dynamics, informed, met, step, outcomes)
        elif guide == ORACLE:
            for other in range(actions):
                if informed[place, other] > informed[place, action]:
                    action = other
        elif guide == CHANCE:
            action = int(draws[step, 2] * actions)
        split(dynamics, met, step, action, outcomes)
        place, seen = _step(dynamics, place, action, draws[step, 3], draws[step, 4])
        depth += 1
        # Nothing follows the last stage, nor a state so unlikely that the belief had dropped it.
        over = joint.first[seen] == joint.first[seen + 1]
        if over or depth >= longest or weight * (upper - lower) <= negligible_gap:
            depth, run = 0, run + 1
        weight *= dynamics.discount
    return len(draws)


@inner_kernel
def _append(source: Rows, row: int, negligible: float, met: Rows, step: int) -> None:
    """Copy a row, normalised and without its negligible entries."""
    largest, total, end = 0.0, 0.0, wide(met.first[step])
    for entry in range(source.first[row], source.first[row + 1]):
        largest = max(largest, source.weight[entry])
    for entry in range(source.first[row], source.first[row + 1]):
        if source.weight[entry] >= negligible * largest:
            met.column[end], met.weight[end] = source.column[entry], source.weight[entry]
            total += source.weight[entry]
            end += 1
    for entry in range(met.first[step], end):
        met.weight[entry] /= total
    met.first[step + 1] = end


@inner_kernel
def _look_ahead(
    dynamics: Dynamics, informed: Floats, beliefs: Rows, row: int, outcomes: Outcomes
) -> int:
    """The informed bound alone sees no point in gathering information; one step ahead it does."""
    joint, best, highest = outcomes.joint, 0, -np.inf
    for action in range(informed.shape[1]):
        value = split(dynamics, beliefs, row, action, outcomes)
        for seen in range(dynamics.observations):
            value += dynamics.discount * _best_action(informed, joint, seen)[1]
        if value > highest:
            best, highest = action, value
    return best


@inner_kernel
def _best_action(informed: Floats, beliefs: Rows, row: int) -> tuple[int, float]:
    best, highest = 0, -np.inf
    for action in range(informed.shape[1]):
        value = 0.0
        for entry in range(beliefs.first[row], beliefs.first[row + 1]):
            value += beliefs.weight[entry] * informed[beliefs.column[entry], action]
        if value > highest:
            best, highest = action, value
    return best, highest


@inner_kernel
def _step(
    dynamics: Dynamics, place: int, action: int, move: float, sight: float
) -> tuple[int, int]:
    """The next place and the observation made there, from two uniform draws."""
    moves, sights, states = dynamics.transition, dynamics.emission, dynamics.states
    layer, actions = place // states, dynamics.reward.shape[1]
    base = dynamics.first_row[layer]
    state = moves.column[draw(moves, base + (place % states) * actions + action, move)]
    seen = sights.column[draw(sights, base + action * states + state, sight)]
    return dynamics.following[layer] * states + state, wide(seen)
