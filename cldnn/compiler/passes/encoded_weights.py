"""Keeps quantised matrices packed, and gives each the one layout that all of its readers on a device use."""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import FullyConnected, Gemm, Reorder
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import Encoded

_LEAST_COLUMNS = 16
"""Shorter rows, once padded, would be no smaller than floats."""


def encode_integers(graph: Graph) -> Graph:
    """8-bit matrices that are dequantised only to multiply floats, or to look rows up, stay integers."""

    def encoded(node: Node) -> Node:
        if not (isinstance(node.primitive, Reorder) and node.layout.dtype in FLOATS):
            return node
        source, readers = graph[node.primitive.input], [graph[id] for id in graph.dag.succ[node.id]]
        layout = source.layout
        if not (source.is_constant and layout.quantization and layout.dtype in (DType.i8, DType.u8)):
            return node
        is_weights = readers and all(_multiplies_rows(x, node.id) or _gathers(x, graph) for x in readers)
        if layout.rank != 2 or layout.shape[1] < _LEAST_COLUMNS or node.id in graph.output_nodes:
            return node
        if not is_weights:
            return node
        matrix = EncodedMatrix.of_integers(source.values, layout.quantization)
        primitive = Encoded(node.id, matrix, node.layout.dtype)
        return replace(Node.of(primitive, primitive.infer()), members=node.members)

    return graph.with_nodes(map(encoded, graph))


def lay_out_encoded(graph: Graph, device: DeviceDescription) -> Graph:
    """It depends on the device alone, so that executables for all shapes share one copy."""
    if not any(node.is_encoded for node in graph):
        return graph
    panel = device.vector_width if device.is_cpu else 1

    def laid_out(node: Node, g: Builder) -> Node:
        if isinstance(source := node.primitive, Encoded):
            return replace(node, primitive=replace(source, matrix=source.matrix.with_encoding(panel=panel)))
        # Other kernels may read through pointers, and so need a decoded copy.
        decodes = isinstance(node.primitive, Formula | Reorder)
        unfit = [id for id in node.inputs if graph[id].is_encoded and not (decodes or _is_factor(node, id))]
        return node.reading({id: g.add(Reorder, id) for id in unfit}) if unfit else node

    return graph.rewritten(laid_out)


def _is_factor(node: Node, id: NodeId) -> bool:
    """Whether it is the second factor of a matrix product, and not the first too."""
    product = node.primitive
    return isinstance(product, Gemm | FullyConnected) and product.weight_ids == (id,) != node.inputs[:1]


def _multiplies_rows(node: Node, id: NodeId) -> bool:
    product = node.primitive
    return _is_factor(node, id) and (not isinstance(product, Gemm) or product.transpose_b)


def _gathers(node: Node, graph: Graph) -> bool:
    """Where it reads only constants, it is better folded."""
    return isinstance(node.primitive, Formula) and any(id in graph.index_ranges for id in node.inputs)
