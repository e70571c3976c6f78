"""What the compiler made of each node, for users to inspect."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.kernel_selector.selector import Ranking
from cldnn.primitives.core.layout import Format, Layout


@dataclass(frozen=True)
class CompiledNode:
    id: str
    layout: Layout
    kernel: str | None
    """None for an input, and for a node that only views its input's memory."""
    fused: tuple[str, ...]
    """The ids of the primitives that it computes, in order."""
    _kind: str
    _ranking: Ranking
    _launches: int
    _overwritten: str | None
    _is_tuned: bool
    _parameters: str

    @property
    def format(self) -> Format:
        return self.layout.format

    @property
    def candidates(self) -> list[str]:
        """The kernels that can be forced on it, best first."""
        return sorted(self._ranking.seconds, key=lambda name: not (self._is_tuned and name == self.kernel))


class _Nodes(dict[str, CompiledNode]):
    def __missing__(self, id: str) -> CompiledNode:
        for node in self.values():
            if id in node.fused:
                return node
        raise KeyError(id)


def summarise(graph: Graph, schedule: Schedule | None) -> Mapping[str, CompiledNode]:
    nodes = _Nodes()
    launches = Counter(step.node for step in schedule.steps) if schedule else Counter()
    for node in graph:
        if not node.is_source or node.id in graph.inputs:
            choice = schedule.choices.get(node.id) if schedule else None
            kernel, ranking = (choice.kernel, choice.ranking) if choice else (None, Ranking({}, {}))
            details = ranking, launches[node.id], choice.lowered.overwritten if choice else None
            is_tuned, variants = (choice.is_tuned, choice.variants) if choice else (False, ())
            parameters = "; ".join(dict.fromkeys(str(variant.config) for variant in variants))
            nodes[node.id] = CompiledNode(
                node.id,
                node.layout,
                kernel,
                node.members,
                node.primitive.kind,
                *details,
                is_tuned,
                parameters,
            )
    return nodes


def explain(node: CompiledNode) -> str:
    lines = [f"{node.id!r}: {node._kind}, {node.layout}"]
    if len(node.fused) > 1:
        lines.append(f"  fuses    {' + '.join(map(repr, node.fused))}")
    if node._launches:
        launches = "one launch" if node._launches == 1 else f"{node._launches} launches"
        place = "" if node._overwritten is None else f", in place of {node._overwritten!r}"
        lines.append(f"  runs as  {launches}{place}")
        lines.append(f"  {'tuned to' if node._is_tuned else 'with':8} {node._parameters}")
    for name, seconds in sorted(node._ranking.seconds.items(), key=lambda item: item[0] != node.kernel):
        lines.append(
            f"  {'kernel' if name == node.kernel else 'or':8} {name}, estimated {seconds * 1e6:,.0f} us"
        )
    lines += (f"  refused  {name}: {reason}" for name, reason in node._ranking.refusals.items())
    return "\n".join(lines)


def as_plain_data(node: CompiledNode) -> dict[str, object]:
    return {
        "id": node.id,
        "primitive": node._kind,
        "dtype": node.layout.dtype,
        "format": node.format,
        "shape": node.layout.shape,
        "fused": node.fused,
        "kernel": node.kernel,
        "parameters": node._parameters,
        "tuned": node._is_tuned,
        "launches": node._launches,
        "estimated_seconds": node._ranking.seconds,
        "refusals": node._ranking.refusals,
    }
