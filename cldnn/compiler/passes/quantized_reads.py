"""Passes that keep quantised tensors as integers from one kernel to the next."""

from dataclasses import replace

from cldnn import impls
from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Reorder, Reshape
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.formulas import Reinterpret
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.quantization import UNIT, Quantization


def skip_dequantizers(graph: Graph) -> Graph:
    """Lets nodes read a quantised tensor directly, without its Reorder: kernels dequantise as they load."""
    sources = {node.id: graph[node.inputs[0]] for node in graph if _dequantizes(node, graph)}

    def skips(reader: Node, id: NodeId) -> bool:
        primitive, source = reader.primitive, sources[id]
        if isinstance(primitive, Weighted):
            return id != primitive.bias and {primitive.input, primitive.weights} <= sources.keys()
        return not (
            reader.updated
            or primitive.weight_ids
            or source.is_constant
            or source.layout.is_quantized_per_feature
            or (id == reader.inputs[0] and not impls.is_implemented(primitive, source.layout, graph.engine))
        )

    def skipping(node: Node) -> Node:
        renamed = {id: sources[id].id for id in node.inputs if id in sources and skips(node, id)}
        return node.reading(renamed) if renamed else node

    return graph.with_nodes(map(skipping, graph))


def reshape_integers(graph: Graph) -> Graph:
    """Turns a reshape between equal quantisations into a view of the integers."""

    def shortened(node: Node) -> Node:
        if isinstance(node.primitive, Reorder) and node.primitive.is_epilogue:
            inner = graph[node.primitive.input].primitive
            if isinstance(inner, Reshape) and not node.layout.is_quantized_per_feature:
                source = graph[inner.input].layout
                if (source.dtype, source.quantization) == (node.layout.dtype, node.layout.quantization):
                    return Node.of(inner.named(node.id), node.layout)
        return node

    return graph.with_nodes(map(shortened, graph))


def store_unsigned(graph: Graph) -> Graph:
    """Stores intermediate i8 tensors as u8, because dot-product instructions take unsigned inputs."""
    exposed = {
        id for node in graph if isinstance(node.primitive, Reinterpret) for id in (node.id, *node.inputs)
    }

    def may_change(node: Node) -> bool:
        layout = node.layout
        is_signed = layout.dtype == DType.i8 and layout.quantization and not layout.is_quantized_per_feature
        return bool(is_signed) and not (node.is_source or node.id in exposed or node.id in graph.output_nodes)

    return graph.with_nodes(
        replace(node, layout=unsigned(node.layout)) if may_change(node) else node for node in graph
    )


def unsigned(layout: Layout) -> Layout:
    """The u8 layout that holds the same reals as an i8 one."""
    scale, zero_point = (layout.quantization or UNIT).scalars
    return replace(layout, dtype=DType.u8, quantization=Quantization(scale, zero_point + 128))


def _dequantizes(node: Node, graph: Graph) -> bool:
    return (
        isinstance(node.primitive, Reorder)
        and node.primitive.format is None
        and node.layout.dtype in FLOATS
        and graph[node.inputs[0]].layout.quantization is not None
    )
