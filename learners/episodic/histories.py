"""The histories that a policy can lead to, as likelihood vectors: all of them, or a sample."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.kernels import kernel
from beliefkit.learners.episodic.environment import Environment
from beliefkit.learners.episodic.evidence import START, Evidence, advance, log_likelihoods
from beliefkit.learners.episodic.policies import PolicyTable

MOST_CELLS = 20_000_000  # in the filters of one stage, before they are merged
DROPPED_BITS = 12  # of 52: vectors that agree to about 1e-12 count as equal


class Histories(NamedTuple):
    """Candidate k produces history h with probability weight[h] * likelihood[h, k]."""

    likelihood: Floats  # [history, candidate], rows sum to 1
    weight: Floats  # [history]


def every_history(table: PolicyTable, most: int, controller: int) -> Histories | None:
    """None if there are more than `most`, even when those with the same future are merged."""
    evidence, controllers = table.evidence, table.controllers
    places = evidence.candidates * evidence.hidden
    filters = (np.arange(places)[None] % evidence.hidden == 0) * 1.0  # [history, place]
    weight: Floats = np.ones(1)
    node, situation = controllers.first_node[[controller]], np.array([START], np.int32)
    for steps_left in range(len(evidence.first_situation), -1, -1):
        count = int(
            (evidence.first_outcome[situation + 1] - evidence.first_outcome[situation]).sum()
        )
        if count * places > MOST_CELLS:
            return None
        filters, parent, signal, scale = _branch(evidence, situation, filters, count)
        edge = node[parent], signal
        node, situation = controllers.successor[edge], controllers.situation[edge]
        if not steps_left:
            filters = filters.reshape(len(filters), evidence.candidates, -1).sum(axis=2)
        future = node.astype(np.int64) << 32 | situation
        kept, place = merged(filters, future * (steps_left > 0))
        if len(kept) > most:
            return None
        weight = np.asarray(np.bincount(place, weight[parent] * scale), np.float64)
        filters, node, situation = filters[kept], node[kept], situation[kept]
    return Histories(filters, weight)


@kernel
def _branch(
    evidence: Evidence, situation: Indices, filters: Floats, most: int
) -> tuple[Floats, Indices, Indices, Floats]:
    """Every possible next step: its filter scaled to sum to 1, parent, signal and scale."""
    children, scale = np.empty((most, filters.shape[1])), np.empty(most)
    parent, signal = np.empty(most, np.int32), np.empty(most, np.int32)
    count = 0
    for history in range(len(filters)):
        here = situation[history]
        for outcome in range(evidence.first_outcome[here], evidence.first_outcome[here + 1]):
            child = children[count]
            advance(evidence, outcome, filters[history], child)
            total = 0.0
            for place in range(len(child)):
                total += child[place]
            if total > 0:
                for place in range(len(child)):
                    child[place] /= total
                parent[count], signal[count] = history, evidence.signal[outcome]
                scale[count] = total
                count += 1
    return children[:count], parent[:count], signal[:count], scale[:count]


def merged(vectors: Floats, tag: NDArray[np.int64]) -> tuple[Indices, Indices]:
    """Group rows with one tag that are equal up to rounding: a row of each group, and its group."""
    return _group((vectors.view(np.int64) + (1 << DROPPED_BITS - 1)) >> DROPPED_BITS, tag)


@kernel
def _group(rows: NDArray[np.int64], tag: NDArray[np.int64]) -> tuple[Indices, Indices]:
    slots = np.full(2 * len(rows) + 1, -1, np.int32)  # an open hash table of groups
    kept, group = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32)
    count = 0
    for row in range(len(rows)):
        code = tag[row]
        for column in range(rows.shape[1]):
            code = (code ^ (code >> 29) ^ rows[row, column]) * 6364136223846793005
        slot = (code >> 16) % len(slots)
        while slots[slot] >= 0:
            other = kept[slots[slot]]
            column = 0
            while column < rows.shape[1] and rows[row, column] == rows[other, column]:
                column += 1
            if column == rows.shape[1] and tag[row] == tag[other]:
                break
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot], kept[count] = count, row
            count += 1
        group[row] = slots[slot]
    return kept[:count], group


def sampled_histories(table: PolicyTable, each: int, controller: int) -> Histories:
    """`each` histories from every candidate, all of which count, by importance, for all of them.

    Each candidate's probabilities are rescaled to sum to 1, so the estimate is the true mutual
    information of a nearby experiment, and obeys the same laws. All policies get the same random
    numbers, so their errors largely cancel when they are compared.
    """
    truth = np.repeat(np.arange(table.evidence.candidates, dtype=np.int32), each)
    environment = Environment(table.evidence, truth, np.random.default_rng(0))
    logs = log_likelihoods(table.evidence, table.play(np.full_like(truth, controller), environment))
    logs -= logs.max(axis=1, keepdims=True)
    probability = np.where(logs > -200, np.exp(logs), 0.0)  # denormals are slow
    probability /= probability.sum(axis=1, keepdims=True)
    probability /= probability.sum(axis=0)
    weight = probability.sum(axis=1)
    return Histories(probability / weight[:, None], weight)
