"""The information gain of each policy: I(candidate; all that is seen in an episode), in nats.

It depends on the posterior b only through a fixed table of histories. History h has a likelihood
vector L(h), scaled to sum to 1, and under policy i a weight w(i, h), so that candidate k produces
it with probability w(i, h)·L(h, k). Then, with φ(x) = x·ln(x),

    g(i) = Σ_h w(i, h)·(Σ_k b(k)·φ(L(h, k)) − φ(b·L(h))).

The table lists every history where it can, and is a sample of them where it cannot.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.errors import ModelError
from beliefkit.framework.kernels import in_parallel
from beliefkit.learners.episodic.evidence import Evidence
from beliefkit.learners.episodic.histories import (
    Histories,
    every_history,
    merged,
    sampled_histories,
)
from beliefkit.learners.episodic.policies import PolicyTable
from beliefkit.learners.posterior import entropy, times_log

MOST_LISTED = 50_000  # histories of one policy
MOST_SAMPLED = 10_000
MOST_LIKELIHOODS = 40_000_000  # in the whole table, which one decision reads once
MOST_WORK = 4_000_000_000  # filter entries that filling it may touch, as a POMDP has many
LEAST_ROOM = 1_000  # histories of one policy, however much work they are
LIMIT = 250_000_000  # that table may grow so far to keep one history of each candidate
BLOCK = 256  # histories at a time, to stay in cache
ROUNDING = 1e-13


class _Block(NamedTuple):
    likelihood: Floats  # [history, candidate]
    controllers: Indices  # those that can lead to these histories
    weight: Floats  # [one of those controllers, history]


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    controller: Indices  # [policy]
    blocks: list[_Block]
    linear: Floats  # [controller, candidate]: Σ_h w·φ(L)
    is_exact: bool

    def gain(self, posterior: Floats) -> Floats:
        """[run, candidate] -> [run, policy]"""
        ceiling = entropy(posterior)
        in_doubt = ceiling > ROUNDING
        # The floor keeps logarithms finite, and slow denormal numbers out.
        beliefs = np.maximum(posterior[in_doubt], 1e-100).T.copy()
        gained = self.linear @ beliefs
        for likelihood, controllers, weight in self.blocks:
            chance = likelihood @ beliefs
            chance *= np.log(chance)
            gained[controllers] -= weight @ chance
        gain = np.zeros(posterior.shape)
        gain[in_doubt] = np.where(gained > ROUNDING, gained, 0.0)[self.controller].T
        return np.minimum(gain, ceiling[:, None])


def information_of(
    table: PolicyTable, most_listed: int = MOST_LISTED, most_sampled: int = MOST_SAMPLED
) -> Information:
    count, candidates = len(table.controllers.first_node) - 1, table.evidence.candidates
    room = _room(table.evidence, count)
    listed = in_parallel(partial(every_history, table, min(most_listed, room)), range(count))
    exact = {index: histories for index, histories in enumerate(listed) if histories is not None}
    rest = [index for index in range(count) if index not in exact]
    if len(rest) * candidates**2 > LIMIT:
        raise ModelError(
            f"the information gain of {len(rest):,} different policies among {candidates:,} "
            f"candidates needs more than {LIMIT:,} likelihoods; use fewer candidates, "
            f"or a learner that does without it, such as 'ps' or 'greedy'"
        )
    each = max(min(most_sampled, room) // candidates, 1)
    blocks = list(_shared_blocks(exact)) if exact else []
    samples = in_parallel(partial(sampled_histories, table, each), rest)
    for index, (likelihood, weight) in zip(rest, samples, strict=True):
        blocks += _blocks(likelihood, np.array([index], np.int32), weight[None])
    linear = np.zeros((count, candidates))
    for likelihood, controllers, weight in blocks:
        linear[controllers] += weight @ times_log(likelihood)
    return Information(table.controller, blocks, linear, is_exact=not rest)


def _room(evidence: Evidence, controllers: int) -> int:
    """How many histories each controller may have."""
    work = len(evidence.first_situation) * len(evidence.source) // len(evidence.signal)
    affordable = max(MOST_WORK // (controllers * work), LEAST_ROOM)
    return min(MOST_LIKELIHOODS // (controllers * evidence.candidates), affordable)


def _shared_blocks(listed: dict[int, Histories]) -> Iterator[_Block]:
    """Policies have many likelihood vectors in common, and each needs only one logarithm."""
    indices = np.array(list(listed), np.int32)
    for group in np.array_split(indices, -(-len(indices) // 16)):
        parts = [listed[index] for index in group]
        likelihood = np.concatenate([part.likelihood for part in parts])
        kept, place = merged(likelihood, np.zeros(len(likelihood), np.int64))
        owner = np.repeat(np.arange(len(parts)), [len(part.weight) for part in parts])
        weight = np.zeros((len(parts), len(kept)))
        np.add.at(weight, (owner, place), np.concatenate([part.weight for part in parts]))
        yield from _blocks(likelihood[kept], group, weight)


def _blocks(likelihood: Floats, controllers: Indices, weight: Floats) -> Iterator[_Block]:
    for first in range(0, len(likelihood), BLOCK):
        part = slice(first, first + BLOCK)
        yield _Block(likelihood[part], controllers, weight[:, part].copy())
