"""Joins products of one input with several constant matrices, such as a query, a key and a value, into one.

Only those that are then split into heads are joined, since their readers can take a slice at no cost. Others,
such as a gate, gain more from keeping their own epilogues. Packed weights are always joined: their products
compute their own first factor, so no launch is added. A trainer joins variables too, by a copy in each step.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from cldnn.compiler.graph import Constant, Graph, JoinedConstant, Node
from cldnn.primitives import Concatenation, Eltwise, Gemm, Reshape
from cldnn.primitives.core.dtypes import FLOATS
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import Encoded
from cldnn.primitives.expr.expression import Call, Read, at, coordinates

_ALIGNMENT = 16
"""Of each one's columns, so that every slice starts on a whole vector."""


class _Layer(NamedTuple):
    product: Node
    weights: Node
    bias: Node | None
    last: Node
    """The addition of the bias, or else the product."""


def join_siblings(
    graph: Graph, untouched: Collection[NodeId], variables: Collection[NodeId] | None = None
) -> Graph:
    """With `variables`, it joins those in the place of constants."""

    def is_joinable(node: Node) -> bool:
        return node.is_constant if variables is None else node.id in variables and graph.is_private(node.id)

    families = defaultdict[object, list[_Layer]](list)
    for node in graph:
        layer = _layer_of(node, graph, is_joinable)
        if layer and not any(id in untouched for id in (*node.members, *layer.last.members)):
            families[node.inputs[0], layer.weights.layout.dtype, _form(layer)].append(layer)
    added, renamed, gone = dict[NodeId, list[Node]](), dict[NodeId, NodeId](), set[NodeId]()
    for layers in (layers for layers in families.values() if len(layers) > 1):
        added[layers[0].product.id] = own = [*_joined(layers, graph)]
        renamed |= {x.last.id: part.id for x, part in zip(layers, own[-len(layers) :], strict=True)}
        gone.update(node.id for layer in layers for node in (layer.product, layer.last))
    if not added:
        return graph
    return graph.with_nodes(
        new
        for node in graph
        for new in (added.get(node.id, ()) if node.id in gone else [_reading(node, renamed)])
    )


def _reading(node: Node, renamed: dict[NodeId, NodeId]) -> Node:
    return node if renamed.keys().isdisjoint(node.inputs) else node.reading(renamed)


def _form(layer: _Layer) -> object:
    """What the weights of one family have in common."""
    if (weights := layer.weights).is_variable:
        return cast(Gemm, layer.product.primitive).transpose_b, layer.bias is None
    return weights.primitive.matrix.encoding if isinstance(weights.primitive, Encoded) else None


def _layer_of(node: Node, graph: Graph, is_joinable: Callable[[Node], bool]) -> _Layer | None:
    product = node.primitive
    if not (isinstance(product, Gemm) and node.has_own_expression and node.id not in graph.output_nodes):
        return None
    weights, columns = graph[product.b], node.layout.shape[-1]
    is_plain = is_joinable(weights) and weights.layout.rank == 2 and weights.layout.dtype in FLOATS
    # A copy of packed weights that others read too would take their memory twice.
    is_packed = weights.is_encoded and graph.is_private(weights.id)
    if (
        not (is_plain or (is_packed and product.transpose_b))
        or product.transpose_a
        or product.a in graph.updated
    ):
        return None
    if not graph.is_private(node.id):  # As a gate is, where its SiLU is written out.
        return _Layer(node, weights, None, node) if is_packed and columns % _ALIGNMENT == 0 else None
    [reader], bias, last = (graph[id] for id in graph.dag.succ[node.id]), None, node
    match reader.writes.get(reader.id):
        case Call("add", terms) if Read(node.id) in terms and len(reader.inputs) == 2:
            [bias], last = (graph[id] for id in reader.inputs if id != node.id), reader
            is_bias = is_joinable(bias) and Read(bias.id) in terms and bias.layout.shape == (columns,)
            if not (is_bias and last.layout == node.layout and graph.is_private(last.id)):
                return None
    is_split = all(isinstance(graph[id].primitive, Reshape) for id in graph.dag.succ[last.id])
    return (
        _Layer(node, weights, bias, last) if (is_split or is_packed) and columns % _ALIGNMENT == 0 else None
    )


def _joined(layers: Sequence[_Layer], graph: Graph) -> Iterator[Node]:
    """The one product with its constants, and then a slice for each layer."""
    first, widths = layers[0], [layer.last.layout.shape[-1] for layer in layers]
    layout = replace(first.last.layout, shape=(*first.last.layout.shape[:-1], sum(widths)))

    def fresh(suffix: str) -> NodeId:
        return graph.fresh_id(f"{first.product.id}:{suffix}")

    is_trained = first.weights.is_variable
    if is_trained:
        by_rows = cast(Gemm, first.product.primitive).transpose_b
        weights = _concatenated(fresh("weights"), [x.weights for x in layers], axis=int(not by_rows))
    else:
        weights, by_rows = _joined_weights(fresh("weights"), layers), first.weights.is_encoded
    yield weights
    members = (*dict.fromkeys(id for x in layers for id in (*x.product.members, *x.last.members)),)
    product = Gemm(fresh("joined"), first.product.inputs[0], weights.id, transpose_b=by_rows)
    whole = replace(Node.of(product, layout), members=members)
    yield whole
    if any(layer.bias for layer in layers):
        if is_trained:
            bias = _concatenated(fresh("bias"), [x.bias for x in layers if x.bias], axis=0)
        else:
            biases = (
                x.bias.real_values if x.bias else np.zeros(n) for x, n in zip(layers, widths, strict=True)
            )
            values = Constant(fresh("bias"), np.concatenate([*biases]).astype(layout.dtype.numpy))
            bias = Node.of(values, Layout(layout.dtype, Format.bfyx, (sum(widths),)))
        yield bias
        whole = replace(Node.of(Eltwise(fresh("biased"), (whole.id, bias.id), "sum"), layout), members=())
        yield whole
    *leading, column = coordinates(layout.rank)
    for number, layer in enumerate(layers):
        term = at(whole.id, (*leading, column + sum(widths[:number])))
        part = Formula(graph.fresh_id(f"{layer.last.id}:part"), (whole.id,), term, layer.last.layout, False)
        yield replace(Node.of(part, layer.last.layout), members=())


def _concatenated(id: NodeId, parts: Sequence[Node], axis: int) -> Node:
    joining = Concatenation(id, [part.id for part in parts], axis)
    return Node.of(joining, joining.infer(*(part.layout for part in parts)))


def _joined_weights(id: NodeId, layers: Sequence[_Layer]) -> Node:
    parts = [layer.weights for layer in layers]
    layout = parts[0].layout
    if matrices := [part.primitive.matrix for part in parts if isinstance(part.primitive, Encoded)]:
        stacked = Encoded(id, EncodedMatrix.stacked(matrices), layout.dtype)
        return Node.of(stacked, stacked.infer())
    arrays = tuple(
        x.weights.values.T if cast(Gemm, x.product.primitive).transpose_b else x.weights.values
        for x in layers
    )
    shape = len(arrays[0]), sum(array.shape[1] for array in arrays)
    return Node.of(JoinedConstant(id, arrays), replace(layout, shape=shape))
