"""Policies for a hidden state, made of alpha vectors."""

from dataclasses import dataclass

from beliefkit.framework.arrays import Floats, Indices
from beliefkit.framework.criterion import Criterion
from beliefkit.framework.tabular import Tabular


@dataclass(frozen=True, eq=False, repr=False)
class VectorPolicy:
    """Tracks the belief, and takes the action of the vector that is highest there.

    There is a layer of vectors for each stage, or one without a horizon. Ties go to the first
    action.
    """

    model: Tabular
    criterion: Criterion
    first_node: Indices  # [layer + 1]
    alpha_vectors: Floats  # [node, state]
    action: Indices  # [node]


@dataclass(frozen=True, eq=False, repr=False)
class GraphPolicy(VectorPolicy):
    """Starts at the best vector and then follows edges, so it needs no belief.

    From each node and in each state, following the edges earns at least the node's vector.
    """

    successor: Indices  # [node, observation] -> node, for every observation; -1 at the last stage
