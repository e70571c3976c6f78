"""Gradient accumulation: steps add to sums on the device, and one update follows from several.

Each batch's gradients are weighted by what its mean divided by, so the result is that of the joined batch.
"""

from collections.abc import Mapping, Sequence

from cldnn.compiler.graph import Graph
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import Filled
from cldnn.primitives.expr.expression import Expr, Operand, Read, call, number
from cldnn.training.graphs import FAILED, LOSS, Recipe, Step, is_finite

PREFIX = "<accumulated>"
"""Of the variables' ids. These name tensors in checkpoints, so they must not change."""
_COUNT = f"{PREFIX}<count>"


def accumulating_graph(primitives: Sequence[Primitive], recipe: Recipe) -> Graph:
    """Its outputs are `LOSS` and `FAILED`."""
    step = Step(primitives, recipe)
    failed = accumulate(step, step.weighted_gradients, step.count, step.statistics, Read(step.loss))
    return step.graph({LOSS: step.loss, FAILED: failed})


def accumulate(
    step: Step,
    weighted: Mapping[NodeId, Expr],
    count: Operand,
    statistics: Sequence[Mapping[NodeId, Expr]],
    loss: Expr,
) -> NodeId:
    """A batch whose loss is not finite adds nothing. Returns the node for `FAILED`."""
    g, sums = step.builder, _sums(step)
    is_sound = Read(g.f32(is_finite(loss)))
    totals = ({sums[id]: Read(sums[id]) + gradient} for id, gradient in weighted.items())
    step.assign_if(is_sound, [*statistics, {_COUNT: Read(_COUNT) + count}, *totals])
    return g.f32(call("not", is_sound) * (not step.recipe.scales_loss))


def update_graph(primitives: Sequence[Primitive], recipe: Recipe) -> Graph:
    """It takes no inputs, and empties the sums. Its output is `FAILED`."""
    step = Step(primitives, recipe)
    g, sums = step.builder, _sums(step)
    # With nothing to learn from, the update is skipped as one whose loss is not finite, but quietly.
    failed = step.add_updates(sums, (), 1 / Read(_COUNT), Read(_COUNT))
    verdict = g.f32(Read(failed) * call("gt", Read(_COUNT), 0))
    for id in (*sums.values(), _COUNT):
        g.assign({id: number(0.0)})
    return step.graph({FAILED: verdict})


def _sums(step: Step) -> dict[NodeId, NodeId]:
    g = step.builder
    g.insert(Filled(_COUNT))
    return {id: g.insert(Filled(PREFIX + id, shape=g[id].shape, like=id)) for id in step.gradients}
