"""A policy graph, laid out from left to right."""

from collections.abc import Iterable

import networkx
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, PathPatch
from matplotlib.path import Path

from beliefkit.framework.errors import ModelError
from beliefkit.framework.policies.base import TabularPolicy
from beliefkit.pictures.captions import caption
from beliefkit.pictures.dot import captioned_graph

MOST_NODES = 80


def policy_graph(ax: Axes, policy: TabularPolicy, stage: int) -> None:
    graph = captioned_graph(policy)
    if len(graph) > MOST_NODES:
        raise ModelError(
            f"a graph of {len(graph):,} nodes is too large to read here (the limit is "
            f"{MOST_NODES}); write it as DOT for Graphviz"
        )
    starts = [node for node, start in graph.nodes(data="start") if start]
    layers = list(networkx.bfs_layers(graph, starts))
    place = {
        node: (column + 0.5 + 1j * (row + 0.5) * len(layers) / len(layer))
        for column, layer in enumerate(layers)
        for row, node in enumerate(layer)
    }
    ax.set(xlim=(0, len(layers)), ylim=(len(layers), 0))
    ax.set_axis_off()
    ax.set_title(f"Policy graph of {caption(policy.model.name)}; the start is shaded")

    def write(at: complex, lines: list[str], size: int, box: dict[str, object]) -> None:
        words = "\n".join(map(caption, lines if len(lines) <= 3 else [*lines[:3], "…"]))
        ax.text(at.real, at.imag, words, size=size, ha="center", va="center", bbox=box)

    for node, facts in graph.nodes(data=True):
        fill = "lightblue" if facts["start"] else "white"
        write(place[node], facts["caption"], 9, {"boxstyle": "round", "facecolor": fill})
    for source, target, lines in graph.edges(data="caption"):
        tail, head = place[source], place[target]
        if source == target:
            middle = tail - 0.09j * len(layers)
            points = [tail, middle - 0.04 * len(layers), middle + 0.04 * len(layers), tail]
            ax.plot([p.real for p in points], [p.imag for p in points], color="grey", linewidth=1)
        else:
            control = _clearest_control(tail, head, place.values(), graph.has_edge(target, source))
            middle = _along(tail, control, head, 0.45)
            _arrow(ax, tail, control, head)
        write(middle, lines, 7, {"facecolor": "white", "edgecolor": "none", "pad": 0.5})


def _clearest_control(
    tail: complex, head: complex, nodes: Iterable[complex], two_way: bool
) -> complex:
    """Bend an edge the way that keeps it furthest from other nodes."""
    others = [node for node in nodes if node not in (tail, head)]
    bends = (0.18,) if two_way else (0.1, -0.1, 0.2, -0.2)

    def clearance(control: complex) -> float:
        points = [_along(tail, control, head, tenth / 10) for tenth in range(2, 9)]
        return min([0.45, *(abs(point - node) for point in points for node in others)])

    return max(((tail + head) / 2 + 1j * bend * (head - tail) for bend in bends), key=clearance)


def _along(tail: complex, control: complex, head: complex, share: float) -> complex:
    return (1 - share) ** 2 * tail + 2 * share * (1 - share) * control + share**2 * head


def _arrow(ax: Axes, tail: complex, control: complex, head: complex) -> None:
    """A quadratic curve, with its tip far enough from the end to clear the node's box."""
    points = [(point.real, point.imag) for point in (tail, control, head)]
    curve = Path(points, [Path.MOVETO, Path.CURVE3, Path.CURVE3])
    ax.add_patch(PathPatch(curve, fill=False, edgecolor="grey"))
    tip, behind = (_along(tail, control, head, share) for share in (0.72, 0.71))
    ends = ((behind.real, behind.imag), (tip.real, tip.imag))
    style = {"arrowstyle": "-|>", "mutation_scale": 14, "shrinkA": 0, "shrinkB": 0}
    ax.add_patch(FancyArrowPatch(*ends, color="grey", **style))  # type: ignore[arg-type]
