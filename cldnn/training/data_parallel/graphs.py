"""A training step in two halves: each rank's terms of some sums, and the updates that follow from those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import networkx as nx

from cldnn.compiler.graph import Graph
from cldnn.primitives import InputLayout, Reorder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.expr.expression import Read, number
from cldnn.training.accumulation import accumulate
from cldnn.training.data_parallel import SHARE
from cldnn.training.graphs import FAILED, LOSS, Recipe, Step

SUM_OF_LOSSES, SUM_OF_COUNTS = f"<{LOSS}>", "<count>"
_SCALAR = Layout("f32", "bfyx", ())


def part_graph(primitives: Sequence[Primitive], recipe: Recipe, layouts: Mapping[NodeId, Layout]) -> Graph:
    """It changes nothing. Its outputs, in the order in which they are ready, are `update_graph`'s inputs.

    They lie as the variables do in `layouts`, whatever formats suit this rank's batch.
    """
    step = Step(primitives, recipe)
    g = step.builder
    g.insert(InputLayout(SHARE, _SCALAR))
    terms = {id: g.f32(gradient, g[id].shape) for id, gradient in step.weighted_gradients.items()}
    for values in step.statistics:
        # The changes: shares add up to 1 only roughly, which would scale the values a little at each step.
        terms |= {id: g.f32((value - Read(id)) * Read(SHARE), g[id].shape) for id, value in values.items()}
    outputs = {_sum_of(id): g.add(Reorder, term, layouts[id].format, DType.f32) for id, term in terms.items()}
    outputs[SUM_OF_LOSSES] = g.f32(Read(step.loss) * step.count)
    outputs[SUM_OF_COUNTS] = g.f32(number(step.count))

    graph = step.graph(outputs)
    urgent = {*outputs.values(), *terms.values()}
    position = {x.id: -1 if x.id in urgent or x.is_source else number for number, x in enumerate(graph)}
    order = list(nx.lexicographical_topological_sort(graph.dag, position.__getitem__))
    names = {id: name for name, id in outputs.items()}
    return replace(
        graph.with_nodes(graph[id] for id in order), outputs={names[id]: id for id in order if id in names}
    )


def update_graph(primitives: Sequence[Primitive], recipe: Recipe, layouts: Mapping[NodeId, Layout]) -> Graph:
    """Clipping and loss scaling see only the sums, so they decide alike on every rank."""
    step = Step(primitives, recipe)

    def summed(id: NodeId) -> NodeId:
        return step.builder.insert(InputLayout(_sum_of(id), replace(layouts[id], dtype=DType.f32)))

    sums = {id: summed(id) for id in step.gradients}
    statistics = [{id: Read(id) + Read(summed(id)) for id in values} for values in step.statistics]
    loss, count = (
        Read(step.builder.insert(InputLayout(id, _SCALAR))) for id in (SUM_OF_LOSSES, SUM_OF_COUNTS)
    )
    if recipe.accumulate > 1:
        failed = accumulate(step, {id: Read(node) for id, node in sums.items()}, count, statistics, loss)
    else:
        failed = step.add_updates(sums, statistics, loss / count, count)
    return step.graph({FAILED: failed})


def _sum_of(id: NodeId) -> str:
    return f"<sum>{id}"
