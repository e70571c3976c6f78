"""Finds the tensors to store in 8 bits, and inserts a quantise and dequantise (QDQ) pair after each.

Both are Reorders. The compiler fuses the first into its producer, and the second into its consumers.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from cldnn.compiler import validation
from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.passes.affine_folding import fold_affines
from cldnn.compiler.passes.constant_folding import fold_constants
from cldnn.compiler.passes.dead_nodes import remove_dead_nodes
from cldnn.compiler.passes.fusion import fuse_epilogues
from cldnn.frontend.template import Instance
from cldnn.primitives import Activation, Data, Eltwise, InputLayout, MutableData, Pooling, Reorder
from cldnn.primitives.core.dtypes import FLOATS, Array, DType
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.kinds import Weighted
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.quantization import Quantization
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.quantization.layers import beside_weights, layers_of
from cldnn.quantization.statistics import Statistics


def for_inference(instance: Instance) -> Graph:
    """The graph with its variables frozen as constants, and its batch norms folded."""
    frozen = [
        Data(p.id, p.values) if isinstance(p, MutableData) else p.for_inference() for p in instance.primitives
    ]
    for primitive in frozen:
        if primitive.updates():
            raise node_error(primitive.id, "an update cannot be quantised; give the forward primitives only")
    # A loop's body is quantised only if it is unrolled, which would fix a named length.
    unrolls = not any(isinstance(p, InputLayout) and is_symbolic(*p.layout.shape) for p in frozen)
    return fold_affines(fold_constants(validation.build_graph(frozen, instance.outputs, unrolls)))


class Quantizer:
    """Chooses the tensors of a float graph to quantise, and builds the quantised primitives."""

    def __init__(self, graph: Graph) -> None:
        self._graph = remove_dead_nodes(graph)
        self._layers = layers_of(self._graph)
        self.observed: dict[NodeId, NodeId] = {}
        """For each tensor to quantise, the one whose values decide its range."""
        self._reads: dict[NodeId, list[NodeId]] = {}
        fused = fuse_epilogues(self._graph)
        for node in reversed(list(fused)):
            if self._is_layer(node) or (node.id in self.observed and _passes_on(node.primitive)):
                self._quantize_inputs_of(node, fused)

    def floats(self) -> list[Primitive]:
        """The primitives for inference, with their batch norms folded."""
        inputs = (InputLayout(id, layout) for id, layout in self._graph.inputs.items())
        return [
            *inputs,
            *(
                _as_primitive(node)
                for node in self._graph
                if node.is_constant or node.is_encoded or not node.is_source
            ),
        ]

    def quantized(self, statistics: Mapping[NodeId, Statistics]) -> list[Primitive]:
        """The primitives with QDQ pairs, 8-bit weights and corrected biases."""
        added: list[Primitive] = []
        copies: dict[NodeId, NodeId] = {}
        for id, observed in self.observed.items():
            steps = statistics[observed].quantization()
            integers = Reorder(self._id(id, "u8"), id, dtype=DType.u8, output_quantization=steps)
            added += self._and_back(id, integers, copies)
        filters = {layer.weights: self._filters(layer.weights) for layer in self._layers.values()}
        for id, stored in filters.items():
            added += self._and_back(id, stored, copies)

        kept = []
        for primitive in self.floats():
            layer = self._layers.get(primitive.id)
            if layer is not None and (layer.bias is None or self._graph[layer.bias].is_constant):
                added.append(
                    self._corrected_bias(layer, filters[layer.weights], statistics[layer.input].means)
                )
                primitive = replace(layer, id=primitive.id, bias=added[-1].id)
            kept.append(primitive.reading({id: copies[id] for id in self._reads.get(primitive.id, ())}))
        needed = {
            *self._graph.outputs,
            *(id for primitive in (*kept, *added) for id in primitive.dependencies),
        }
        return [p for p in (*kept, *added) if p.id in needed or isinstance(p, InputLayout)]

    def _is_layer(self, fused: Node) -> bool:
        return any(id in self._layers for id in fused.members)

    def _quantize_inputs_of(self, node: Node, fused: Graph) -> None:
        primitive = node.primitive
        inputs = [
            id
            for id in node.inputs
            if fused[id].layout.dtype in FLOATS
            and not fused[id].is_constant
            and (id in primitive.dependencies[:1] or fused[id].layout.rank == node.layout.rank)
        ]
        # To round before such a node, in its output's steps, is the same as to round after it.
        commutes = len(node.members) == 1 and (
            primitive.only_moves or (isinstance(primitive, Pooling) and primitive.mode == "max")
        )
        for id in inputs:
            self.observed[id] = self.observed[node.id] if commutes and fused.is_private(id) else id
        weights = primitive.weight_ids if self._is_layer(node) else ()
        self._reads |= dict.fromkeys((*node.members, node.id), [*inputs, *weights])  # noqa: RUF024

    def _filters(self, id: NodeId) -> Data:
        values = self._graph[id].values
        peaks = np.abs(values).reshape(len(values), -1).max(axis=1).astype(np.float64)
        if not np.isfinite(peaks).all():
            raise node_error(id, "the weights hold NaN or infinity, which 8 bits cannot; correct them")
        steps = Quantization(np.maximum(peaks / 127, 2.0**-60))
        return Data(self._id(id, "i8"), steps.quantize(values, DType.i8), steps)

    def _corrected_bias(self, layer: Weighted, filters: Data, means: Array) -> Data:
        """Bias correction: cancels the shift in mean output that rounding the filters causes."""
        assert filters.quantization is not None
        lost = self._graph[layer.weights].values - filters.quantization.dequantize(filters.values)
        shift = (lost * beside_weights(means, layer, self._graph)).reshape(len(lost), -1).sum(axis=1)
        bias = 0 if layer.bias is None else self._graph[layer.bias].real_values
        return Data(self._id(layer.id, "bias"), bias + shift)

    def _and_back(self, id: NodeId, integers: Primitive, copies: dict[NodeId, NodeId]) -> Iterator[Primitive]:
        copies[id] = self._id(id, "real")
        yield from (integers, Reorder(copies[id], integers.id, dtype=self._graph[id].layout.dtype))

    def _id(self, id: NodeId, suffix: str) -> NodeId:
        return self._graph.fresh_id(f"{id}:{suffix}")


def _passes_on(primitive: Primitive) -> bool:
    return primitive.only_moves or isinstance(primitive, Activation | Eltwise | Pooling)


def _as_primitive(node: Node) -> Primitive:
    if not node.is_constant or isinstance(node.primitive, Data):
        return node.primitive.named(node.id)
    return Data(node.id, node.values.astype(node.layout.dtype.numpy), node.layout.quantization)
