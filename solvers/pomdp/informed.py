"""Upper bounds from telling the agent the state: at once (QMDP), or one step late (fast informed).

Each gives action values [place, action]. The optimum at a belief is at most the largest entry of
`belief @ values`, however early the clock stops the work.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from beliefkit.framework.arrays import Floats, Rows
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import Alarm, has_rung, kernel
from beliefkit.framework.labels import listing
from beliefkit.solvers.bounds import StateBounds
from beliefkit.solvers.clock import Clock
from beliefkit.solvers.mdp.methods import auto as solve_mdp
from beliefkit.solvers.pomdp.dynamics import (
    Dynamics,
    Outcomes,
    room_for_outcomes,
    split,
    value_range,
)
from beliefkit.solvers.pomdp.fixed_point import settle
from beliefkit.solvers.problem import Problem


def fully_observed_values(problem: Problem, dynamics: Dynamics) -> Floats:
    """Q(s, a) = r(s, a) + discount Σ_s' T(s' | s, a) max_a' Q(s', a')."""
    model, states, layers = problem.model, dynamics.states, len(dynamics.following)
    reward = dynamics.reward.reshape(layers, states, -1)
    moves = [table.transition.matrix(states) for table in model.tables]

    def backup(values: Floats, layer: int = 0) -> Floats:
        future = (moves[layer * model.staged] @ values).reshape(states, -1)
        return np.asarray(reward[layer] + dynamics.discount * future)

    def sweep(values: Floats) -> Floats:
        change = backup(values).max(axis=1) - values
        values += change
        return np.asarray(change)

    if problem.criterion.kind == "total":
        return _refusing_endless_loss(problem, backup(_fully_observed_total(problem)))
    ceiling = value_range(dynamics)[1]
    if problem.criterion.kind == "discounted":
        accuracy = (1 - dynamics.discount) * fine_accuracy(problem)
        # Extrapolation only misleads until news of the rewards has got around.
        values, rise, fall = settle(sweep, np.zeros(states), accuracy, problem.clock, 40, False)
        if max(rise, fall) > accuracy and not problem.clock.expired():
            values, rise, _ = settle(sweep, values, accuracy, problem.clock, 5000)
        return backup(np.minimum(values + rise / (1 - dynamics.discount), ceiling))
    result = reward + dynamics.discount * np.append(ceiling[1:], 0)[:, None, None]
    for layer in reversed(range(layers - 1)):
        if problem.clock.expired():
            break
        result[layer] = backup(result[layer + 1].max(axis=1), layer)
    return np.reshape(result, dynamics.reward.shape)


def _fully_observed_total(problem: Problem) -> Floats:
    """The MDP solver also refuses, by name, states whose total reward is unbounded."""
    bounds = solve_mdp(replace(problem, history=[], tolerance=fine_accuracy(problem))).bounds
    assert isinstance(bounds, StateBounds)
    return np.asarray(bounds.upper[0])


def _refusing_endless_loss(problem: Problem, values: Floats) -> Floats:
    risky = (values == -np.inf) & (problem.model.start > 0)[:, None]
    if risky.any(axis=0).all():
        states = listing(problem.model.states[state] for state in np.flatnonzero(risky.any(axis=1)))
        raise ModelError(
            f"the total reward of {problem.model.name} is unbounded below: every first action "
            f"risks losing for ever from one of {states}; give a horizon or a discount"
        )
    return values


def fast_informed_values(problem: Problem, dynamics: Dynamics, rough: bool = False) -> Floats:
    """Q(s, a) = r(s, a) + discount Σ_o max_a' Σ_s' P(s', o | s, a) Q(s', a').

    `rough` stops sooner, for a caller that will go on to tighten the values.
    """
    known = fully_observed_values(problem, dynamics)
    if problem.clock.expired():
        return known
    certain, room = Rows.certain(np.arange(len(known))), room_for_outcomes(dynamics)
    alarm = problem.clock.alarm()

    def sweep(values: Floats) -> Floats:
        before = values.copy()
        _informed_sweep(dynamics, certain, values.reshape(known.shape), room, alarm)
        return values - before

    accuracy = fine_accuracy(problem)
    if rough and problem.criterion.kind == "discounted":
        best = np.sort(known.max(axis=1))
        spread = best[len(best) // 2] - best[len(best) // 10]
        accuracy = max(accuracy, 1e-3 * spread, 1e-2 * problem.accepted_gap(0, 0))
    values = tightened(dynamics, sweep, known.ravel(), accuracy, problem.clock, 2000)
    return values.reshape(known.shape)


def fine_accuracy(problem: Problem) -> float:
    """An error too small to matter beside the tolerance."""
    typical = problem.typical_reward
    return max(min(1e-2 * problem.accepted_gap(0, 0), 1e-7 * typical), 1e-13 * typical)


def tightened(
    dynamics: Dynamics,
    sweep: Callable[[Floats], Floats],
    upper: Floats,
    accuracy: float,
    clock: Clock,
    most_steps: int,
) -> Floats:
    """Upper bounds moved towards the fixed point of `sweep`, a relaxed Bellman update."""
    if dynamics.following[-1] < 0:
        values = upper.copy()
        sweep(values)
    elif dynamics.discount < 1:
        patience = 1 - dynamics.discount
        values, rise, _ = settle(sweep, upper, accuracy * patience, clock, most_steps)
        values = values + rise / patience
    elif not np.isfinite(upper).all():
        return upper
    else:
        # From above, a cycle that costs nothing would hold its value up for ever. From zero the
        # iterates bound what ever longer runs earn, so they bound the total once none rises.
        values, rise, _ = settle(sweep, np.minimum(upper, 0), 0, clock, 10 * most_steps, False)
        if rise > 0:
            values = settle(sweep, upper, 0, clock, most_steps, False).values
    return np.minimum(upper, values)


@kernel(_nrt=False)
def _informed_sweep(
    dynamics: Dynamics, certain: Rows, values: Floats, outcomes: Outcomes, alarm: Alarm
) -> None:
    joint, actions = outcomes.joint, values.shape[1]
    for place in range(len(values) - 1, -1, -1):
        if has_rung(alarm):
            break
        for action in range(actions):
            value = split(dynamics, certain, place, action, outcomes)
            for seen in range(dynamics.observations):
                if joint.first[seen] == joint.first[seen + 1]:
                    continue
                best = -np.inf
                for following in range(actions):
                    total = 0.0
                    for entry in range(joint.first[seen], joint.first[seen + 1]):
                        total += joint.weight[entry] * values[joint.column[entry], following]
                    best = max(best, total)
                value += dynamics.discount * best
            values[place, action] = value
