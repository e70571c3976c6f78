"""Lowers a node to kernel problems, through the implementation map."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import cast

from cldnn import impls
from cldnn.compiler.graph import Graph, Node
from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Attention, Contraction, Map, Problem, Separable, Window
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error, blaming, node_error
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.primitive import NodeId


@dataclass(frozen=True)
class LoweredNode:
    """The problems that compute one node."""

    problems: tuple[Problem, ...]
    nodes: Mapping[str, NodeId]
    """The node behind each tensor's name."""
    overwritten: NodeId | None = None
    """The input whose buffer the output takes."""

    @property
    def copied(self) -> NodeId | None:
        """The input whose bytes the output repeats exactly, if there is one."""
        first = self.problems[0]
        if "out" in self.nodes and len(self.problems) == 1 and isinstance(first, Map) and first.is_identity:
            return self.nodes[first.tensors[-1].name]
        return None


def lower(
    node: Node, graph: Graph, layouts: Mapping[NodeId, Layout] | None = None, over: NodeId | None = None
) -> LoweredNode:
    """Lowers one node. `layouts` override its inputs' layouts. With `over`, it overwrites that input."""
    layouts = layouts or {id: graph[id].layout for id in node.inputs}
    inputs = {id: _input(f"in{n}", layouts[id], graph[id], node, graph) for n, id in enumerate(node.inputs)}
    output = "out" if over is None else inputs[over].name
    tensors = inputs if node.updated else inputs | {node.id: _result(output, node, graph)}

    def lowered_part(part: Node, tensors: Mapping[NodeId, Tensor]) -> Iterator[Problem]:
        factory = impls.look_up(part.primitive, node.first_input(layouts), graph.engine)
        with blaming(part.primitive.id):
            problems = list(factory(part.primitive, impls.Site(tensors, part.writes)))
        for p in problems:
            yield replace(p, precision=part.precision) if isinstance(p, Contraction | Attention) else p

    if first := node.prologue:
        with_between = tensors | {first.id: _result("between", first, graph)}
        [window], [product] = lowered_part(first, with_between), lowered_part(node, with_between)
        problems: tuple[Problem, ...] = (Separable.of(cast(Window, window), cast(Contraction, product)),)
    else:
        problems = tuple(lowered_part(node, tensors))
    if any(problem.overflows for problem in problems):
        raise node_error(node.id, "its indices do not fit in 31 bits; use a smaller batch, stride or padding")
    for problem in problems:
        # Tiled kernels store from inside their main loop.
        if isinstance(problem, Contraction | Attention) and problem.is_symbolic:
            outputs, terms = extent(problem.kept), extent(problem.folded)
            if outputs * terms < outputs:
                with blaming(node.id):
                    raise Error(f"it sums over {int(terms)} values; give it at least one")
    return LoweredNode(problems, {tensor.name: id for id, tensor in tensors.items()}, over)


def _input(name: str, layout: Layout, input: Node, reader: Node, graph: Graph) -> Tensor:
    """An input's tensor. It is checked for overflow if a tensor-core kernel may copy it to f16."""
    may_narrow = (reader.precision, layout.dtype) == (Precision.f16, DType.f32) and not input.is_constant
    tensor = Tensor.of(name, layout, input.is_constant)
    return replace(tensor, checks_overflow=may_narrow and graph.checks_overflow)


def _result(name: str, node: Node, graph: Graph) -> Tensor:
    return replace(Tensor.of(name, node.layout), checks_overflow=node.is_narrowed and graph.checks_overflow)


def in_place(node: Node, graph: Graph, lowered: LoweredNode, spare: Collection[NodeId]) -> LoweredNode:
    """Lowers a map again to overwrite a `spare` input, if each value is read only where it is written."""
    problem, *others = lowered.problems
    if others or not isinstance(problem, Map) or node.updated:
        return lowered
    target = problem.stores[0].target
    for name, id in lowered.nodes.items():
        reads = [element for element in problem.elements if element.tensor.name == name]
        if id in spare and reads and all(_coincide(read, target) for read in reads):
            return lower(node, graph, over=id)
    return lowered


def _coincide(read: Element, target: Element) -> bool:
    ours, theirs = (
        replace(x.tensor, name="", quantization=None, checks_overflow=False) for x in (read, target)
    )
    return ours == theirs and read.indices == target.indices
