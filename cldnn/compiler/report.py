"""What the compiler made of each node, for users to inspect."""

from dataclasses import dataclass, field

from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.sizes import Dim


@dataclass(frozen=True)
class Details:
    kind: str
    seconds: dict[str, float] = field(default_factory=dict)
    """The estimate for each kernel that applies, best first."""
    refusals: dict[str, str] = field(default_factory=dict)
    launches: int = 0
    overwritten: str | None = None
    """The input whose buffer the output takes."""
    is_tuned: bool = False
    parameters: str = ""
    operations: Dim = 0
    """Of the problem as it is stated, whatever arithmetic the kernel saves or wastes."""
    nbytes: Dim = 0
    """If each tensor were moved once."""
    runs: Dim = 1
    """How often loops repeat it."""
    on_tensor_cores: bool = False
    factor_bits: int = 32
    """Of the values that its instructions multiply."""


@dataclass(frozen=True)
class CompiledNode:
    id: str
    layout: Layout
    kernel: str | None
    """None for an input, and for a node that only views its input's memory."""
    fused: tuple[str, ...]
    """The ids of the primitives that it computes, in order."""
    _details: Details = field(repr=False)

    @property
    def format(self) -> Format:
        return self.layout.format

    @property
    def candidates(self) -> list[str]:
        """The kernels that can be forced on it, best first."""
        return sorted(
            self._details.seconds, key=lambda name: not (self._details.is_tuned and name == self.kernel)
        )


class NodesById(dict[str, CompiledNode]):
    def __missing__(self, id: str) -> CompiledNode:
        for node in self.values():
            if id in node.fused:
                return node
        raise KeyError(id)


def explain(node: CompiledNode) -> str:
    details = node._details
    lines = [f"{node.id!r}: {details.kind}, {node.layout}"]
    if len(node.fused) > 1:
        lines.append(f"  fuses    {' + '.join(map(repr, node.fused))}")
    if details.launches:
        launches = "one launch" if details.launches == 1 else f"{details.launches} launches"
        place = "" if details.overwritten is None else f", in place of {details.overwritten!r}"
        steps = "" if details.runs == 1 else f" in each of {details.runs} steps"
        lines.append(f"  runs as  {launches}{steps}{place}")
        lines.append(f"  {'tuned to' if details.is_tuned else 'with':8} {details.parameters}")
    for name, seconds in sorted(details.seconds.items(), key=lambda item: item[0] != node.kernel):
        lines.append(
            f"  {'kernel' if name == node.kernel else 'or':8} {name}, estimated {seconds * 1e6:,.0f} us"
        )
    lines += (f"  refused  {name}: {reason}" for name, reason in details.refusals.items())
    return "\n".join(lines)


def as_plain_data(node: CompiledNode) -> dict[str, object]:
    details = node._details
    return {
        "id": node.id,
        "primitive": details.kind,
        "dtype": node.layout.dtype,
        "format": node.format,
        "shape": node.layout.shape,
        "fused": node.fused,
        "kernel": node.kernel,
        "parameters": details.parameters,
        "tuned": details.is_tuned,
        "launches": details.launches,
        "estimated_seconds": details.seconds,
        "refusals": details.refusals,
    }
