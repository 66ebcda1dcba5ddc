"""Which states can reach which, whatever the probabilities."""

import numpy as np

from beliefkit.framework.arrays import Flags, Floats, Indices, Rows, SparseMatrix


def components(graph: Rows) -> Indices:
    """[state]: its strongly connected component."""
    from scipy.sparse.csgraph import connected_components

    _, component = connected_components(graph.matrix(len(graph.first) - 1), connection="strong")
    return np.asarray(component, np.int32)


def closed_classes(graph: Rows) -> Indices:
    """[state]: its number among the components that nothing leaves, or -1."""
    component = components(graph)
    source = np.repeat(component, np.diff(graph.first))
    closed = np.ones(component.max() + 1, bool)
    closed[source[source != component[graph.column]]] = False
    return np.where(closed, np.cumsum(closed) - 1, -1).astype(np.int32)[component]


def reached_from(moves: SparseMatrix, sources: Flags) -> Flags:
    """[state]: whether any path leads there from one of `sources`."""
    from scipy.sparse.csgraph import dijkstra

    steps = dijkstra(moves, indices=np.flatnonzero(sources), unweighted=True, min_only=True)
    return np.asarray(np.isfinite(steps))


def distances(graph: Rows, targets: Flags) -> Floats:
    """[state]: the fewest moves to a target, or inf."""
    from scipy.sparse.csgraph import dijkstra

    if not targets.any():
        return np.full(len(targets), np.inf)
    backward = graph.matrix(len(targets)).T
    sources = np.flatnonzero(targets)
    return np.asarray(dijkstra(backward, indices=sources, unweighted=True, min_only=True))
