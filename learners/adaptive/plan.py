"""Point-based value iteration through all the episodes, with the candidate as the hidden part.

Each alpha vector is the exact return, under every candidate, of some way to act and learn from
there on. So looking one step ahead to the vectors earns at least what they promise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.learners.adaptive.stages import Episodes, Stage
from beliefkit.learners.episodic.evidence import Evidence, advance


class Vectors(NamedTuple):
    first: Indices  # [place + 1]; a place that cannot be reached has none
    columns: Floats  # [hidden, vector]


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    later: tuple[tuple[Vectors, ...], ...]  # [episode][stage]: after that stage
    regret: float  # from the prior, at most

    def values(
        self, family: Episodes, episode: int, stage: int, places: Indices, beliefs: Floats
    ) -> Floats:
        """[run, action]: the return to the end of all episodes. NaN where barred or unplanned."""
        step, later = family.stages[stage], self.later[episode][stage]
        return _values(family.usable, step, later, family.actions, places, beliefs)


def plan_at(family: Episodes, points: Sequence[Sequence[Floats]], episodes: int) -> Plan:
    """Back up at `points`: for each episode, the beliefs at its opening and at each stage.

    If they cover fewer than `episodes`, the last way of acting is repeated for the rest.
    """
    states = family.evidence.hidden
    stages = (family.opening, *family.stages)
    reachable = reachable_places(family)
    vectors = Vectors(np.arange(2, dtype=np.int32), np.zeros((family.width, 1)))
    repeats, later = episodes - len(points) + 1, []
    for beliefs in reversed(points):
        layers = []
        for stage, live, at in reversed(list(zip(stages, reachable, beliefs, strict=True))):
            layers.append(vectors)
            repeated = stage._replace(worth=stage.worth * repeats)
            rows = np.empty((np.count_nonzero(live) * len(at), family.width))
            first = _back_up(family.usable, repeated, vectors, live, at, rows)
            vectors = Vectors(first, np.ascontiguousarray(rows[: first[-1]].T))
        # An episode opens from hidden value 0, whichever state the one before ended in.
        vectors = Vectors(vectors.first, np.repeat(vectors.columns[::states], states, axis=0))
        later.append(tuple(layers[-2::-1]))
        repeats = 1
    regret = episodes * family.best_return[:, None] - vectors.columns[::states]
    return Plan(tuple(later[::-1]), float((family.prior[:, None] * regret).sum(axis=0).min()))


def reachable_places(family: Episodes) -> list[Flags]:
    """For the opening and for each stage: [place]."""
    reachable, first_outcome = [np.ones(1, bool)], family.usable.first_outcome
    for stage, following in zip((family.opening, *family.stages), family.stages, strict=False):
        bounds = first_outcome[stage.first_situation + stage.first_pair]
        live = np.repeat(reachable[-1], np.diff(bounds))
        reachable.append(np.zeros(len(following.first_pair) - 1, bool))
        reachable[-1][stage.next_place[bounds[0] : bounds[-1]][live]] = True
    return reachable


@kernel(_nrt=False)
def _look_ahead(
    evidence: Evidence,
    stage: Stage,
    later: Vectors,
    pair: int,
    belief: Floats,
    after: Floats,
    scores: Floats,
    chosen: Indices,
) -> float:
    """The value of `pair`. `chosen`, unless empty, gets the best vector after each outcome."""
    value = 0.0
    for hidden in range(len(belief)):
        value += stage.worth * stage.reward[pair, hidden] * belief[hidden]
    situation = stage.first_situation + pair
    for outcome in range(evidence.first_outcome[situation], evidence.first_outcome[situation + 1]):
        first = np.uint64(later.first[stage.next_place[outcome]])
        count = np.uint64(later.first[stage.next_place[outcome] + 1]) - first
        if count == 0:
            return np.nan
        advance(evidence, outcome, belief, after)
        for vector in range(count):
            scores[vector] = 0.0
        for hidden in range(len(after)):
            weight = after[hidden]
            if weight > 0:
                for vector in range(count):
                    scores[vector] += weight * later.columns[hidden, first + vector]
        top = _greatest(scores, count)
        value += top
        if len(chosen):
            best = np.uint64(0)
            while scores[best] < top:
                best += np.uint64(1)
            chosen[outcome] = first + best
    return value


@kernel(fastmath={"nnan", "nsz"}, _nrt=False)
def _greatest(scores: Floats, count: np.uint64) -> float:
    top = scores[0]
    for vector in range(count):
        top = scores[vector] if scores[vector] > top else top
    return float(top)


@kernel
def _values(
    evidence: Evidence, stage: Stage, later: Vectors, actions: int, places: Indices, beliefs: Floats
) -> Floats:
    values = np.full((len(places), actions), np.nan)
    after, scores = np.empty(beliefs.shape[1]), np.empty(later.columns.shape[1])
    chosen = np.empty(0, np.int32)
    for run in range(len(places)):
        for pair in range(stage.first_pair[places[run]], stage.first_pair[places[run] + 1]):
            values[run, stage.action[pair]] = _look_ahead(
                evidence, stage, later, pair, beliefs[run], after, scores, chosen
            )
    return values


@kernel
def _back_up(
    evidence: Evidence, stage: Stage, later: Vectors, live: Flags, beliefs: Floats, rows: Floats
) -> Indices:
    """Fill `rows` with the best vector at each belief and live place, and say where places start.

    A vector is left out if one found before is as good at its belief.
    """
    width = beliefs.shape[1]
    first = np.zeros(len(live) + 1, np.int32)
    after, scores = np.empty(width), np.empty(later.columns.shape[1])
    chosen = np.empty(len(evidence.signal), np.int32)
    count = 0
    for place in range(len(live)):
        for point in range(len(beliefs) if live[place] else 0):
            belief, top, best = beliefs[point], -np.inf, np.int64(stage.first_pair[place])
            for pair in range(stage.first_pair[place], stage.first_pair[place + 1]):
                value = _look_ahead(evidence, stage, later, pair, belief, after, scores, chosen)
                if value > top:
                    top, best = value, np.int64(pair)
            row, situation = rows[count], stage.first_situation + best
            for hidden in range(width):
                row[hidden] = stage.worth * stage.reward[best, hidden]
            start, stop = evidence.first_outcome[situation], evidence.first_outcome[situation + 1]
            for outcome in range(start, stop):
                for e in range(evidence.first_entry[outcome], evidence.first_entry[outcome + 1]):
                    onward = later.columns[evidence.target[e], chosen[outcome]]
                    row[evidence.source[e]] += evidence.probability[e] * onward
            improves = True
            for other in range(first[place], count):
                gain = 0.0
                for hidden in range(width):
                    gain += belief[hidden] * (row[hidden] - rows[other, hidden])
                if gain <= 0:
                    improves = False
                    break
            count += improves
        first[place + 1] = count
    return first
