"""Mixed precision: decides which products may round their operands, and which tensors are stored in 16 bits.

Kernels convert as they read and write, so no node is added. `docs/precision.md` states the rules for users.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.passes import ranges
from cldnn.compiler.passes.loops import carried_on
from cldnn.compiler.passes.ranges import Origin, Range, Traits, factors_of
from cldnn.primitives.core.dtypes import LARGEST_F16, NARROW_FLOATS, DType
from cldnn.primitives.core.loop_parts import Carried
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Read
from cldnn.primitives.ops.activation import Activation, ActivationGrad, quick_gelu, quick_gelu_slope
from cldnn.primitives.ops.bit_cast import BitCast


def apply_precision(graph: Graph) -> Graph:
    sensitive, cast_up = ranges.sensitive_nodes(graph), _cast_up(graph)
    traits, exact = _traits(graph, sensitive, cast_up)
    # Rounding a loop's states would add up from step to step.
    kept = sensitive | cast_up | {id for copy in carried_on(graph) for id in graph[copy].inputs}
    kept |= {id for node in graph if _needs_every_bit(node, graph) for id in node.inputs}
    dtype = graph.precision.narrow_type
    narrowed = _narrowed(graph, traits, exact, kept) if dtype else ()

    def lowered(node: Node) -> Node:
        node = node if node.id in exact else replace(node, precision=graph.precision)
        if dtype is None or node.id not in narrowed:
            return node
        if isinstance(gelu := node.primitive, Activation) and gelu.function == "gelu":
            # The exact one takes half as long as the product before it, for digits that are rounded away.
            node = replace(node, writes={node.id: quick_gelu(Read(gelu.input))})
        elif isinstance(gelu, ActivationGrad) and gelu.function == "gelu":
            node = replace(node, writes={node.id: Read(gelu.grad) * quick_gelu_slope(Read(gelu.input))})
        return replace(node, layout=replace(node.layout, dtype=dtype), is_narrowed=True)

    return graph.with_nodes(map(lowered, graph))


def _needs_every_bit(node: Node, graph: Graph) -> bool:
    return isinstance(node.primitive, BitCast) or graph.has_doubles(node)


def _traits(
    graph: Graph, sensitive: Collection[NodeId], cast_up: Collection[NodeId]
) -> tuple[dict[NodeId, Traits], set[NodeId]]:
    """The traits of each tensor, and the products that must not round their operands."""
    traits: dict[NodeId, Traits] = {}
    exact: set[NodeId] = set()
    for node in graph:
        factors, of_product = factors_of(node, graph), None
        if factors:
            known = [traits[id] for id in factors]
            is_exact = (
                node.id in cast_up
                or _needs_f32(known, node.id in sensitive)
                or any(_exceeds_f16(graph[id], traits[id]) for id in factors)
            )
            exact.update([node.id] * is_exact)
            of_product = _of_product(known, is_exact, is_square=len(set(factors)) == 1)
        if node.is_source or isinstance(node.primitive, Carried):
            traits[node.id] = ranges.traits_of_source(node)
        elif not node.updated:
            own = ranges.traits_of(node, traits, of_product)
            traits[node.id] = own._replace(range=Range.unknown) if node.id in cast_up else own
    return traits, exact


def _needs_f32(factors: list[Traits], is_sensitive: bool) -> bool:
    origins, spans = {factor.origin for factor in factors}, {factor.range for factor in factors}
    if Origin.position in origins or origins == {Origin.constant} or Range.tiny in spans:
        return True
    # A norm's sum of squares, or angles from positions that were given as reals.
    return is_sensitive and (Range.power in spans or Origin.activation not in origins)


def _exceeds_f16(node: Node, traits: Traits) -> bool:
    is_large = node.is_constant and traits.range == Range.unknown
    return is_large and ranges.largest_magnitude(node.values) > LARGEST_F16


def _of_product(factors: list[Traits], is_exact: bool, is_square: bool) -> Traits:
    if not is_exact:
        return Traits(Origin.activation, Range.power if is_square else Range.moderate, 0)
    is_constant = all(factor.origin == Origin.constant for factor in factors)
    return Traits(Origin.constant if is_constant else Origin.data, Range.unknown, 0)


def _narrowed(
    graph: Graph, traits: dict[NodeId, Traits], exact: Collection[NodeId], kept: Collection[NodeId]
) -> set[NodeId]:
    """The tensors to store in 16 bits: operands of rounded products, and moderate tensors between those."""
    rounded = [node for node in graph if node.id not in exact and factors_of(node, graph)]
    operands = [id for node in rounded for id in factors_of(node, graph)]
    factors = _upstream(graph, operands, through=lambda node: node.primitive.only_moves)
    before_a_product = _upstream(graph, operands, through=lambda node: True)
    of_exact = {id for product in exact for id in factors_of(graph[product], graph)}

    narrowed: set[NodeId] = set()
    for node in graph:
        id = node.id
        is_free = not (id in graph.output_nodes or id in graph.index_ranges or id in kept or id in of_exact)
        if node.layout.dtype != DType.f32 or node.updated or not is_free:
            continue
        if node.is_constant:
            # Biases and statistics are small, and gain nothing.
            is_wanted = all(id in graph[reader].primitive.weight_ids for reader in graph.dag.succ[id])
        elif node.is_source or node.primitive.fixes_dtype:
            is_wanted = False
        else:
            is_moderate = traits[id][:2] == (Origin.activation, Range.moderate)
            is_view = node.primitive.only_moves and narrowed.issuperset(node.inputs)
            is_wanted = id in factors or is_view or (is_moderate and id in before_a_product)
        narrowed.update([id] * is_wanted)
    return narrowed


def _cast_up(graph: Graph) -> set[NodeId]:
    """The nodes that the model itself computes in f32, between a cast up from 16 bits and a cast back."""
    computed = [node for node in graph if not node.is_source and not node.updated]
    narrow = [node for node in computed if node.layout.dtype in NARROW_FLOATS]
    before_a_cast_down = _upstream(graph, (id for node in narrow for id in node.inputs), through=_is_f32)
    found: set[NodeId] = set()
    for node in filter(_is_f32, computed):
        inputs = [graph[id] for id in node.inputs if not graph[id].is_constant]
        goes_on = node.id in before_a_cast_down and not found.isdisjoint(node.inputs)
        if goes_on or any(input.layout.dtype in NARROW_FLOATS for input in inputs):
            found.add(node.id)
    return found


def _is_f32(node: Node) -> bool:
    return node.layout.dtype == DType.f32


def _upstream(graph: Graph, ids: Iterable[NodeId], through: Callable[[Node], bool]) -> set[NodeId]:
    found = set(ids)
    for node in reversed(list(graph)):
        if node.id in found and through(node):
            found.update(node.inputs)
    return found
