"""Policy graphs as text for Graphviz."""

from collections import defaultdict
from typing import Any

from beliefkit.framework.errors import ModelError
from beliefkit.framework.labels import printable, text
from beliefkit.framework.policies.base import TabularPolicy
from beliefkit.solvers.solution import Solution


def to_dot(subject: Solution | TabularPolicy) -> str:
    """The part of a policy that can be reached from the start, in the DOT language."""
    graph = captioned_graph(subject)
    lines = ["digraph policy {", "  rankdir=LR;", "  node [shape=box, style=rounded];"]
    for node, facts in graph.nodes(data=True):
        border = ", peripheries=2" if facts["start"] else ""
        lines.append(f"  {node} [label={_quoted(facts['caption'])}{border}];")
    for source, target, caption in graph.edges(data="caption"):
        lines.append(f"  {source} -> {target} [label={_quoted(caption)}];")
    return "\n".join([*lines, "}", ""])


def captioned_graph(subject: Solution | TabularPolicy) -> Any:
    """Numbered nodes and single edges, each with a `caption` that is a list of lines."""
    import networkx

    policy = subject.policy if isinstance(subject, Solution) else subject
    if not isinstance(policy, TabularPolicy):
        raise ModelError(
            f"only a solution or its policy has a graph, not a {type(subject).__name__}"
        )
    full = policy.graph()
    number = {node: place for place, node in enumerate(full)}
    starts = set(full.graph["start"])
    graph = networkx.DiGraph()
    for node, facts in full.nodes(data=True):
        has_ended = "state" in facts and not full.out_degree(node)
        shown = ("state",) if has_ended else ("state", "action")
        caption = [text(facts[key]) for key in shown if key in facts]
        graph.add_node(number[node], caption=caption, start=node in starts)
    captions = defaultdict(list)
    for source, target, facts in full.edges(data=True):
        captions[number[source], number[target]].append(
            text(facts["observation"]) if "observation" in facts else f"{facts['probability']:.3g}"
        )
    graph.add_edges_from((*ends, {"caption": lines}) for ends, lines in captions.items())
    return graph


def _quoted(lines: list[str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'
