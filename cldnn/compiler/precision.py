"""Stores inner tensors and weights as f16. Kernels convert as they read and write, so no node is added."""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.dtypes import DType


def narrow_to_f16(graph: Graph) -> Graph:
    def may_narrow(node: Node) -> bool:
        if node.layout.dtype != DType.f32 or node.id in graph.output_nodes or node.updated:
            return False
        if node.id in graph.index_ranges:
            return False
        if node.is_constant:
            # Biases and statistics are small, and often beyond f16's range.
            return all(node.id in graph[reader].primitive.weight_ids for reader in graph.dag.succ[node.id])
        return not node.is_source and not node.primitive.fixes_dtype

    return graph.with_nodes(
        replace(node, layout=replace(node.layout, dtype=DType.f16)) if may_narrow(node) else node
        for node in graph
    )
