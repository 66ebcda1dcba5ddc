"""A discounted horizon too long to matter, solved as if there were none.

Whatever happens after the first `stages` decisions changes a value by at most `error`. So a graph
found without the horizon, followed for that long, is as good to within `error`, and all stages
share the work of finding it.
"""

import math
from dataclasses import dataclass

import numpy as np

from beliefkit.framework.arrays import Floats
from beliefkit.solvers.pomdp.dynamics import Dynamics
from beliefkit.solvers.pomdp.policy_graph import PolicyGraph

FEWEST_NODES = 200  # that there must be room for at each stage


@dataclass(frozen=True)
class Truncation:
    stages: int
    discount: float
    spread: float  # between the least and the most that can be earned, with or without the horizon

    @property
    def error(self) -> float:
        return self.spread * self.discount**self.stages

    def unroll(self, graph: PolicyGraph, blind: PolicyGraph, actions: int) -> PolicyGraph:
        """A copy of `graph` for each of the first stages, leading into the horizon's `blind`.

        Each copy's vectors give up the most that the switch to `blind` can cost from its stage.
        """
        size, stage = len(graph.action), np.arange(self.stages, dtype=np.int32)
        copies, rest = size * self.stages, slice(self.stages * actions, None)
        edges = graph.successor + size * (stage[:, None, None] + 1)
        edges[-1] = copies + graph.action[graph.successor]
        later = blind.successor[rest]
        later = np.where(later < 0, -1, later + (copies - rest.start))
        vectors = np.empty((copies + len(later), graph.vectors.shape[1]))
        loss: Floats = self.spread * self.discount ** (self.stages - stage)
        early = vectors[:copies].reshape(self.stages, size, -1)
        np.subtract(graph.vectors, loss[:, None, None], out=early)
        vectors[copies:] = blind.vectors[rest]
        return PolicyGraph(
            cell=np.concatenate([stage.repeat(size), blind.cell[rest]]),
            action=np.concatenate([np.tile(graph.action, self.stages), blind.action[rest]]),
            successor=np.concatenate([edges.reshape(copies, -1), later]),
            vectors=vectors,
        )


def find_truncation(dynamics: Dynamics, error: float, most_nodes: float) -> Truncation | None:
    """None unless the stages are all alike, and the horizon lies beyond those that matter."""
    if not (dynamics.finite and dynamics.stride == 0 and 0 < dynamics.discount < 1 and error > 0):
        return None
    # Only the last layer's rewards differ, by the final reward.
    ends = dynamics.reward.reshape(dynamics.layers, -1)[[0, -1]]
    spread = (max(ends.max(), 0) - min(ends.min(), 0)) / (1 - dynamics.discount)
    stages = 1
    if spread > error:
        stages += int((math.log(error) - math.log(spread)) / math.log(dynamics.discount))
    if stages < dynamics.layers and stages * FEWEST_NODES <= most_nodes:
        return Truncation(stages, dynamics.discount, spread)
    return None
