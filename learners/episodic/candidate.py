"""A candidate's POMDP policy in the field, where another candidate may be the true one."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.framework.belief import filtered, weighed
from beliefkit.framework.errors import ImpossibleObservation
from beliefkit.framework.labels import show
from beliefkit.framework.policies.vectors import BeliefRun, GraphPolicy
from beliefkit.framework.tabular import Tabular


@dataclass(frozen=True, eq=False, repr=False)
class CandidatePolicy(GraphPolicy):
    """The candidate's own graph, with runs that outlive the candidate's being refuted."""

    graphs: Sequence[GraphPolicy]  # [candidate]
    log_posterior: Floats  # [candidate], before the episode

    @classmethod
    def of(cls, graph: GraphPolicy, graphs: Sequence[GraphPolicy], log_posterior: Floats) -> Self:
        nodes = graph.first_node, graph.alpha_vectors, graph.action, graph.successor
        return cls(graph.model, graph.criterion, *nodes, graphs, log_posterior)

    def start(self, belief: Any = None, stage: int = 0) -> "CandidateRun":
        return CandidateRun(self, belief, stage)


class CandidateRun(BeliefRun):
    """An observation that its candidate cannot give makes the likeliest one its heir.

    The belief is then the heir's. So is the graph, but only once the advice has not been followed:
    until then the run must be the fixed function of observations that the learner evaluated.
    """

    __slots__ = ("_chosen", "_given", "_heir", "_steps")

    def __init__(self, policy: CandidatePolicy, belief: Any, stage: int) -> None:
        super().__init__(policy, belief, stage)
        self._chosen = policy
        self._heir: GraphPolicy = policy
        self._given = None if belief is None else self._known
        self._steps: dict[int, tuple[int, int]] = {}  # stage -> action, observation

    def _rejoin(self, belief: Floats, layer: int) -> None:
        self._node, self._known = self._heir.best_node(belief, layer), belief
        self._policy, self._edges = self._heir, self._heir.successor

    def _filtered(self, belief: Floats, action: int, seen: int, stage: int) -> Floats:
        self._steps[stage] = action, seen
        with suppress(ImpossibleObservation):
            return filtered(self._heir.model, belief, action, seen, stage)
        graphs, model = self._chosen.graphs, self._chosen.model
        replays = [self._replayed(graph.model, stage) for graph in graphs]
        log_weights = self._chosen.log_posterior + np.array([log for _, log in replays])
        if log_weights[likeliest := int(log_weights.argmax())] == -math.inf:
            raise ImpossibleObservation(
                f"at stage {stage}, after what this run has seen, {show(model.actions[action])} "
                f"gives {show(model.observations[seen])} under no candidate still in question"
            )
        self._heir = graphs[likeliest]
        return replays[likeliest][0]

    def _replayed(self, model: Tabular, last: int) -> tuple[Floats, float]:
        """A candidate's own belief after stage `last`, and the log likelihood of the run so far."""
        belief, log = model.start if self._given is None else self._given, 0.0
        for stage in range(min(self._steps), last + 1):
            try:
                belief, chance = weighed(model, belief, *self._steps[stage], stage)
            except ImpossibleObservation:
                return belief, -math.inf
            log += math.log(chance)
        return belief, log
