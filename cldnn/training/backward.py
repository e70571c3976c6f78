"""Derives the backward graph. It is made of ordinary nodes, so every pass treats it like the forward one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import reduce

from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS
from cldnn.primitives.core.errors import blaming, node_error
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.expr.expression import Expr, Read
from cldnn.primitives.ops.mvn import Mvn


def varying_nodes(g: Builder, forward: Iterable[Primitive], parameters: Collection[NodeId]) -> set[NodeId]:
    """Only these need a gradient, which is why frozen layers cost nothing. Booleans and indices have none."""
    varying = set(parameters)
    for primitive in forward:
        is_real = g[primitive.id].dtype in FLOATS or g[primitive.id].quantization is not None
        if is_real and varying.intersection(primitive.dependencies):
            varying.add(primitive.id)
    return varying


def derive_gradients(
    g: Builder,
    forward: list[Primitive],
    output: NodeId,
    output_gradient: NodeId,
    parameters: Collection[NodeId],
) -> dict[NodeId, NodeId]:
    """The node that holds the gradient of each parameter that `output` depends on."""
    varying = varying_nodes(g, forward, parameters)
    parts: dict[NodeId, list[NodeId]] = defaultdict(list, {output: [output_gradient]})
    gradients = {}
    for primitive in reversed(forward):
        if primitive.id not in varying or primitive.id not in parts:
            continue
        if g[primitive.id].quantization:
            raise node_error(primitive.id, "a quantised node has no gradient; train the float topology")
        g.scope = f"{primitive.id}:grad"
        grad = _sum(g, parts.pop(primitive.id), like=primitive.id)
        if primitive.id in parameters:
            gradients[primitive.id] = grad
            continue
        copies = _recomputed(g, primitive)
        originals = {copy: id for id, copy in copies.items()}
        with blaming(primitive.id):
            for input, part in (primitive.reading(copies) if copies else primitive).gradient(g, grad):
                parts[originals.get(input, input)].append(part)
    return gradients


def _recomputed(g: Builder, reader: Primitive) -> dict[NodeId, NodeId]:
    """Copies of the norms that a formula scales. A norm's input is kept anyway, so its result is not."""
    inputs = [g.primitives[id] for id in reader.inputs] if isinstance(reader, Formula) else []
    return {x.id: g.add(x.named) for x in inputs if isinstance(x, Mvn)}


def chained_sum(terms: Iterable[NodeId], store: Callable[[Expr], NodeId]) -> NodeId:
    """Adds two at a time, and leaves it to fusion how many one kernel can take."""
    return reduce(lambda total, term: store(Read(total) + Read(term)), terms)


def _sum(g: Builder, parts: list[NodeId], like: NodeId) -> NodeId:
    total = chained_sum(parts, lambda term: g.formula(term, like))
    return total if g[total].dtype == g[like].dtype else g.formula(Read(total), like)
