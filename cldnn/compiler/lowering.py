"""Lowers a node to kernel problems, through the implementation map."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

from cldnn import impls
from cldnn.compiler.graph import Graph, Node
from cldnn.kernel_selector.device import EngineType
from cldnn.kernel_selector.ir.elements import Element, EncodedTensor, Tensor
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Attention, Contraction, Map, Problem, Separable, Window
from cldnn.kernel_selector.memo import memoised
from cldnn.kernel_selector.transforms.horizontal import side_by_side, with_maps_joined
from cldnn.kernel_selector.transforms.inlining import merged
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error, blaming, node_error
from cldnn.primitives.core.formulas import Assign
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import Encoded
from cldnn.primitives.expr.expression import renaming

_Found: TypeAlias = tuple[tuple[Problem, ...], str] | None
"""A node's problems, and their kind."""


@dataclass(frozen=True)
class LoweredNode:
    """The problems that compute one node."""

    problems: tuple[Problem, ...]
    nodes: Mapping[str, NodeId]
    """The node behind each tensor's name."""
    kind: str
    """Of the primitive that does its main work."""
    overwritten: NodeId | None = None
    """The input whose buffer the output takes."""

    @property
    def copied(self) -> NodeId | None:
        """The input whose bytes the output repeats exactly, if there is one."""
        return self.nodes[viewed.name] if "out" in self.nodes and (viewed := _viewed(self.problems)) else None


def lower(
    node: Node, graph: Graph, layouts: Mapping[NodeId, Layout] | None = None, over: NodeId | None = None
) -> LoweredNode:
    """Lowers one node. `layouts` override its inputs' layouts. With `over`, it overwrites that input."""
    lowered = lower_if_possible(node, graph, layouts, over)
    assert lowered
    return lowered


def lower_if_possible(
    node: Node, graph: Graph, layouts: Mapping[NodeId, Layout] | None = None, over: NodeId | None = None
) -> LoweredNode | None:
    """None if the nodes that are inlined into it cannot be. Equal layers are lowered once."""
    if node.companions:
        return _lower_together([*(graph[id] for id in node.companions), node], graph)
    layouts = layouts or {id: graph[id].layout for id in node.inputs}
    is_narrow = any(part.precision == Precision.f16 for part in (node, *node.inlined))
    inputs = {
        id: _input(f"in{n}", layouts[id], graph[id], is_narrow, graph) for n, id in enumerate(node.inputs)
    }
    over = over or node.primitive.overwritten
    output = "out" if over is None else inputs[over].name
    stored = inputs if node.updated else inputs | {node.id: _result(output, node, graph)}
    if (found := _found(node, graph, stored, layouts)) is None:
        return None
    return LoweredNode(found[0], {tensor.name: id for id, tensor in stored.items()}, found[1], over)


def _lower_together(nodes: Sequence[Node], graph: Graph) -> LoweredNode | None:
    tensors: dict[NodeId, Tensor] = {}
    parts: list[Problem] = []
    kinds = []
    for node in nodes:
        own = (*node.inputs, *node.writes)
        for id in own:
            tensors.setdefault(id, Tensor.of(f"in{len(tensors)}", graph[id].layout, graph[id].is_constant))
        layouts = {id: graph[id].layout for id in node.inputs}
        if (found := _found(node, graph, {id: tensors[id] for id in own}, layouts)) is None:
            return None
        parts += found[0]
        kinds.append(found[1])
    if (problem := side_by_side(tuple(parts))) is None:
        return None
    return LoweredNode((problem,), {x.name: id for id, x in tensors.items()}, kinds[0])


def _found(
    node: Node, graph: Graph, stored: Mapping[NodeId, Tensor], layouts: Mapping[NodeId, Layout]
) -> _Found:
    known, key = _known(graph.engine, graph.checks_overflow), _structure(node, stored, layouts)
    if key not in known:
        known[key] = _problems(node, graph, stored, layouts)
    return known[key]


@memoised
def _known(engine: EngineType, checks_overflow: bool) -> dict[Hashable, _Found]:
    return {}


def _structure(node: Node, stored: Mapping[NodeId, Tensor], layouts: Mapping[NodeId, Layout]) -> Hashable:
    """All that its problems depend on, which is not the nodes' ids."""
    parts = node, *node.inlined, *filter(None, [node.prologue])
    numbers = {id: str(at) for at, id in enumerate((*node.inputs, *(part.id for part in parts)))}

    def of_part(part: Node) -> Hashable:
        # An assignment's dict of values is in `writes` too.
        fields = {} if isinstance(part.primitive, Assign) else vars(part.primitive.reading(numbers))
        fields = fields | {"id": part.primitive.id == part.id}
        writes = ((numbers[id], renaming(expr, numbers)) for id, expr in part.writes.items())
        return type(part.primitive), *fields.items(), *writes, part.layout, part.precision, part.is_narrowed

    key = (
        bool(node.prologue),
        *map(of_part, parts),
        *stored.values(),
        *(layouts[x].format for x in node.inputs),
    )
    try:
        hash(key)
    except TypeError:  # The primitive holds an array or a dict.
        return object()
    return key


def _problems(
    node: Node, graph: Graph, stored: Mapping[NodeId, Tensor], layouts: Mapping[NodeId, Layout]
) -> _Found:
    inner = (*node.inlined, *filter(None, [node.prologue]))
    tensors, known = dict(stored), {**layouts, **{part.id: part.layout for part in inner}}

    def problems_of(part: Node) -> tuple[Problem, ...]:
        keying = replace(part, inlined=()) if part.inlined else node if node.prologue else part
        factory = impls.look_up(part.primitive, keying.first_input(known), graph.engine)
        with blaming(part.primitive.id):
            problems = list(factory(part.primitive, impls.Site(tensors, part.writes)))
        return tuple(
            replace(p, precision=part.precision) if isinstance(p, Contraction | Attention) else p
            for p in problems
        )

    producers = []
    for part in inner:
        tensors[part.id] = _result("between" if node.prologue else f"inner{len(tensors)}", part, graph)
        own = problems_of(part)
        if (viewed := _viewed(own)) and viewed.name.startswith("inner"):
            tensors[part.id] = replace(tensors[part.id], name=viewed.name)
        else:
            producers.append((part, own))
    kind, problems = node.primitive.kind, problems_of(node)
    if node.prologue:
        problems = (Separable.of(cast(Window, producers[0][1][0]), cast(Contraction, problems[0])),)
    for part, own in reversed(producers) if node.inlined else ():
        if (joined := merged(own, problems, tensors[part.id].name)) is None:
            return None
        kind, problems = kind if type(joined[0]) is type(problems[0]) else part.primitive.kind, joined
    if node.inlined and any(problem.overflows for problem in problems):
        return None
    _check(node, problems)
    return (with_maps_joined(problems) if graph.trains else problems), kind


def _check(node: Node, problems: tuple[Problem, ...]) -> None:
    if any(problem.overflows for problem in problems):
        raise node_error(node.id, "its indices do not fit in 31 bits; use a smaller batch, stride or padding")
    for problem in problems:
        # Tiled kernels store from inside their main loop.
        if isinstance(problem, Contraction | Attention) and problem.is_symbolic:
            outputs, terms = extent(problem.kept), extent(problem.folded)
            if outputs * terms < outputs:
                with blaming(node.id):
                    raise Error(f"it sums over {int(terms)} values; give it at least one")


def _viewed(problems: tuple[Problem, ...]) -> Tensor | None:
    """The tensor whose bytes the output repeats exactly, if there is one."""
    first, *others = problems
    return first.tensors[-1] if not others and isinstance(first, Map) and first.is_identity else None


def _input(name: str, layout: Layout, input: Node, is_narrow: bool, graph: Graph) -> Tensor:
    """An input's tensor. It is checked for overflow if a tensor-core kernel may copy it to f16."""
    if isinstance(input.primitive, Encoded):
        return EncodedTensor.in_encoding(name, layout, input.primitive.matrix.encoding)
    may_narrow = is_narrow and layout.dtype in (DType.f32, DType.bf16) and not input.is_constant
    tensor = Tensor.of(name, layout, input.is_constant)
    return replace(tensor, checks_overflow=may_narrow and graph.checks_overflow)


def _result(name: str, node: Node, graph: Graph) -> Tensor:
    may_overflow = node.is_narrowed and node.layout.dtype == DType.f16
    return replace(Tensor.of(name, node.layout), checks_overflow=may_overflow and graph.checks_overflow)


def in_place(node: Node, graph: Graph, lowered: LoweredNode, spare: Collection[NodeId]) -> LoweredNode:
    """Lowers a map again to overwrite a `spare` input, if each value is read only where it is written."""
    problem, *others = lowered.problems
    if (
        others
        or node.companions
        or not isinstance(problem, Map)
        or node.has_effect
        or len(problem.stores) > 1
    ):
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
