"""The upper bound: a relaxed problem on belief points, refined where it gives most away.

The gap at the start is a sum over branches: how often the relaxed problem's best policy takes the
branch, times what its mixture gives away. The lower bound estimates the second factor, and the
largest terms become the next points.
"""

import numpy as np

from beliefkit.framework.arrays import Floats, Indices, Rows, starts
from beliefkit.solvers.pomdp.cells import with_every_action
from beliefkit.solvers.pomdp.dynamics import density, foresight
from beliefkit.solvers.pomdp.fixed_point import repeated
from beliefkit.solvers.pomdp.informed import tightened
from beliefkit.solvers.pomdp.point_based.backups import Shelf
from beliefkit.solvers.pomdp.point_based.packing import Catalogue
from beliefkit.solvers.pomdp.point_based.points import Points
from beliefkit.solvers.pomdp.point_based.relaxation import shares, spread, sweep

DEEPEST_DIVE = 30
SPREADING_PASSES = 12


def expand_corners(points: Points, shelf: Shelf) -> None:
    """If that is cheap. Until it is expanded, a corner misses what the rest has learnt, and looks
    the better for it; waiting for visits to find them all would take a round for each step."""
    dynamics, places = points.dynamics, points.cells.uniform.column
    entries = (
        len(places) * points.actions * density(dynamics.transition) * density(dynamics.emission)
    )
    sweeps = 1 if dynamics.following[-1] < 0 else 150
    if entries * sweeps <= 4e6:
        corner, action = with_every_action(places, points.actions)
        points.expand(points.catalogue(), shelf, corner * points.actions + action)


def solve_relaxation(points: Points, accuracy: float) -> None:
    """Lower the values to the fixed point of the relaxed problem as it stands."""
    dynamics, relaxed, pairs = points.dynamics, points.relaxation(), _movable(points)
    flat, turns, reviewed = relaxed.values.reshape(-1), pairs, 0
    if dynamics.following[-1] >= 0:
        turns = repeated(pairs, len(relaxed.mixtures.column))
        # Without a discount, a value that a stale choice took too low might never come back.
        reviewed = len(turns) - len(pairs) if dynamics.discount < 1 else 0

    def update(values: Floats) -> Floats:
        flat[pairs] = values
        change = sweep(relaxed, turns, reviewed, points.clock.alarm())
        values[:] = flat[pairs]
        return change[-len(pairs) :]

    flat[pairs] = tightened(dynamics, update, flat[pairs], accuracy, points.clock, 100)


def expected_visits(points: Points) -> Floats:
    """[pair]: roughly how often, discounted, the relaxed problem's better policies come there."""
    relaxed, pairs, alarm = points.relaxation(), _movable(points)[::-1].copy(), points.clock.alarm()
    parts = shares(relaxed, points.lower.items, _breadth(points), alarm)
    waiting, passed, masses = np.zeros(relaxed.values.size), np.zeros(len(pairs)), []
    first = _contenders(points, np.array([points.root], np.int32))
    waiting[first] = 1 / len(first)
    for _ in range(SPREADING_PASSES):
        latest = spread(relaxed, parts, pairs, waiting, alarm)
        passed += latest
        masses.append(waiting[pairs].sum())
        if masses[-1] < 1e-2:
            break
    else:  # by now the rest shrinks geometrically
        ratio = min((masses[-1] / masses[-3]) ** 0.5, points.dynamics.discount, 0.999)
        passed += latest * ratio / (1 - ratio)
    waiting[pairs] += passed
    return waiting


def refine(points: Points, shelf: Shelf, visits: Floats, budget: int, negligible: float) -> None:
    """Improve the mixtures that matter, and add up to twice `budget` points."""
    points.tidy()
    pairs = np.flatnonzero(visits).astype(np.int32)
    watched = np.union1d(pairs // points.actions, np.arange(len(points)) + points.corners)
    points.point_lower.items[watched] = points.lower_at(shelf, points.point_belief.items[watched])
    known = points.catalogue()

    flow = np.append(visits, 0)[points.parent.items] * points.chance.items
    quota = budget * (len(flow) // len(points))  # as many branches as that many points have
    ends = largest(flow, 4 * quota)
    points.lower.items[ends] = points.lower_at(shelf, points.belief.items[ends])
    merit = flow[ends] * _loss(points, ends)
    redone = largest(merit, quota // 2 + 1)
    points.interpolate(known, ends[redone])
    if not points.can_grow:
        return
    merit[redone] = flow[ends[redone]] * _loss(points, ends[redone])
    best = largest(merit, budget)
    least = 0.999 * merit[best].min() if len(best) == budget else 0.0

    pairs = pairs[points.span.items[pairs, 0] < 0]
    gaps = points.values.items.ravel()[pairs] - points.point_lower.items[pairs // points.actions]
    fresh = points.expand(known, shelf, pairs[largest(visits[pairs] * gaps - least, 8 * budget)])
    flow = np.append(flow, visits[points.parent.items[fresh]] * points.chance.items[fresh])
    ends = np.append(ends[best], fresh)
    _dive(points, known, shelf, ends, flow[ends], least, budget, negligible)


def largest(merits: Floats, count: int) -> Indices:
    """Where the largest positive merits are, in the order given."""
    found = np.flatnonzero(merits > 0)
    if len(found) > count:
        found = np.sort(found[np.argpartition(-merits[found], count)[:count]])
    return found.astype(np.int32)


def _dive(
    points: Points,
    known: Catalogue,
    shelf: Shelf,
    ends: Indices,
    flow: Floats,
    least: float,
    budget: int,
    negligible: float,
) -> None:
    """Make points of the branches whose merit is above `least`, then of their branches in turn."""
    room = 2 * budget
    for _ in range(DEEPEST_DIVE):
        picked = largest(flow * _loss(points, ends) - least, min(budget, room))
        if not len(picked) or not points.can_grow:
            return
        picked = picked[_distinct(points.mixtures.rows.take(points.belief.items[ends[picked]]))]
        room -= len(picked)
        new = points.sprout(known, ends[picked], negligible)
        while points.can_grow:
            tops = (new * points.actions + points.values.items[new].argmax(axis=1)).astype(np.int32)
            if not len(undecided := new[points.span.items[tops, 0] < 0]):
                break
            pairs = _contenders(points, undecided)
            points.expand(known, shelf, pairs[points.span.items[pairs, 0] < 0])
        else:
            return
        begin, end = points.span.items[tops].T
        first = starts(end - begin)
        ends = np.arange(first[-1], dtype=np.int32) + np.repeat(begin - first[:-1], end - begin)
        flow = np.repeat(flow[picked], end - begin) * points.chance.items[ends]


def _loss(points: Points, ends: Indices) -> Floats:
    """[branch]: how much more its mixture is worth than its belief, going by the lower bound."""
    choice, lower = points.choice.items[ends], points.lower.items[ends]
    rows = points.mixtures.rows.take(points.using.items[ends, choice])
    told = rows.sums(rows.weight * points.point_lower.items[rows.column])
    bound = rows.sums(rows.weight * points.values.items[rows.column, choice[rows.owners()]])
    loss = np.minimum(told, bound) - lower
    return np.where((np.diff(rows.first) > 1) & (loss > 1e-13 * np.abs(lower)), loss, 0)


def _distinct(beliefs: Rows) -> Indices:
    """One row for each different belief, told apart by an arbitrary linear function."""
    marks = beliefs.sums(beliefs.weight * np.sin(1.0 + beliefs.column))
    return np.sort(np.unique(marks.round(10), return_index=True)[1]).astype(np.int32)


def _breadth(points: Points) -> float:
    """The part of the gap that a few steps account for."""
    return min(0.5, 2 / foresight(points.dynamics))


def _contenders(points: Points, which: Indices) -> Indices:
    """The pairs of these points whose bounds are nearly the highest."""
    values = points.values.items[which]
    top = values.max(axis=1)
    margin = _breadth(points) * np.maximum(top - points.point_lower.items[which], 0)
    row, action = np.nonzero(values >= (top - margin)[:, None])
    return np.asarray(which[row] * points.actions + action, np.int32)


def _movable(points: Points) -> Indices:
    """The pairs whose values can change, later layers and newer points first."""
    expanded, begin = points.span.items[:, 0] >= 0, points.corners * points.actions
    # The unexpanded come last, oldest first, so that a sweep leaves them without residual.
    others = begin + np.flatnonzero(~expanded[begin:])
    pairs = np.append(np.flatnonzero(expanded)[::-1], others).astype(np.int32)
    if len(points.dynamics.following) > 1:
        layer = points.place(pairs // points.actions) // points.dynamics.states
        pairs = pairs[np.argsort(-layer, kind="stable")]
    return pairs
