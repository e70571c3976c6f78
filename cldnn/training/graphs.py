"""The graphs of a training step and of a prediction, for inputs of given shapes."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from cldnn.compiler import pipeline, validation
from cldnn.compiler.graph import Graph
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import Gemm, MutableData, Permute
from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.errors import no_such, node_error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.segment_reduce import SegmentReduce
from cldnn.primitives.core.sources import Filled
from cldnn.primitives.expr.expression import Expr, Read, call, nodes_read, number, select
from cldnn.training.attention import recompute_attention
from cldnn.training.backward import derive_gradients, varying_nodes
from cldnn.training.losses import LABELS, Loss
from cldnn.training.optimizers import Optimizer
from cldnn.training.siblings import join_products
from cldnn.training.totals import total_of

LOSS = "loss"
FAILED = "failed"
"""Whether a step was skipped for a cause that the user must hear of."""
LOSS_SCALE, STEPS_AT_SCALE = "<loss scale>", "<steps at this scale>"

_FIRST_LOSS_SCALE = 2.0**12
_LOSS_SCALE_RANGE = 2.0**-14, 2.0**24
_STEPS_BEFORE_GROWTH = 2000
_SMALL_VECTOR, _MOST_OPERANDS = 2**14, 30
"""Each operand is an argument of the kernel, and every device takes 32."""


@dataclass(frozen=True)
class Recipe:
    loss: Loss
    optimizer: Optimizer
    clip_norm: float | None
    scales_loss: bool = False
    frozen: tuple[NodeId, ...] = ()
    accumulate: int = 1
    soft_labels: bool = False
    device: DeviceDescription | None = field(default=None, repr=False)
    """The one to fuse attention for, if any."""
    joins_products: bool = False


GraphOf: TypeAlias = Callable[[Sequence[Primitive], Recipe], Graph]


def step_graph(primitives: Sequence[Primitive], recipe: Recipe) -> Graph:
    """Its outputs are `LOSS` and `FAILED`."""
    step = Step(primitives, recipe)
    failed = step.add_updates(step.gradients, step.statistics, Read(step.loss))
    return step.graph({LOSS: step.loss, FAILED: failed})


def gradient_graph(primitives: Sequence[Primitive], recipe: Recipe) -> Graph:
    """It changes nothing. Each output is a weight's gradient, under the weight's id."""
    step = Step(primitives, recipe)
    g, scale = step.builder, Read(LOSS_SCALE) if recipe.scales_loss else 1
    return step.graph({id: g.f32(Read(node) / scale, g[id].shape) for id, node in step.gradients.items()})


class Step:
    """A step's nodes as far as the gradients."""

    def __init__(self, primitives: Sequence[Primitive], recipe: Recipe) -> None:
        self.recipe = recipe
        self.builder = g = validation.expanded(primitives)
        output = recipe.loss.id
        if output not in g.primitives:
            raise no_such("node for the loss named", output, g.primitives)
        if g[output].dtype not in FLOATS:
            raise node_error(output, f"a loss on {g[output].dtype} values has no gradient; use a float node")
        updates = [x.id for x in g.primitives.values() if x.updates()]
        self.statistics = [g.pop(id).updates() for id in updates]
        parameters = _parameters(primitives).difference(recipe.frozen)
        _absorb_transposes(g, lambda id: isinstance(g.primitives[id], MutableData) and g[id].rank == 2)
        joined: Collection[NodeId] = ()
        if recipe.device:
            needed = (output, *(id for values in self.statistics for id in nodes_read(*values.values())))
            recompute_attention(g, needed, varying_nodes(g, g.primitives.values(), parameters), recipe.device)
            if recipe.joins_products:
                _absorb_transposes(g, lambda id: True)
                joined = join_products(g, needed, parameters, recipe.device)
        forward = list(g.primitives.values())

        g.scope = LOSS
        g.insert(Filled(LOSS_SCALE, _FIRST_LOSS_SCALE))
        g.insert(Filled(STEPS_AT_SCALE))
        self.loss, seed, self.count, self._classes = recipe.loss._add_to(g, recipe.soft_labels)
        seed = seed * Read(LOSS_SCALE) if recipe.scales_loss else seed
        self.gradients = derive_gradients(g, forward, output, g.formula(seed, output), parameters)
        if not self.gradients:
            weights = [primitive.id for primitive in primitives if isinstance(primitive, MutableData)]
            raise node_error(
                output,
                f"it has no gradient for any weight{f' of {weights}' if weights else ''}; "
                "give the weights to train as MutableData" + (", and freeze fewer" if recipe.frozen else ""),
            )
        for id in self.gradients:
            if (dtype := g[id].dtype) != DType.f32:
                raise node_error(
                    id, f"small updates vanish in {dtype}; store it as f32, and use precision='{dtype}'"
                )
        slices = (self.gradients[id] for id in joined if id in self.gradients)
        self._slices = {id: g.primitives[id].expression() for id in slices}
        """The gradients of joined parameters are read in place, from the tensors that they make up."""
        g.scope = "optimizer"

    @property
    def weighted_gradients(self) -> dict[NodeId, Expr]:
        """Those of the sum that the loss is the mean of. They can be added to other batches'."""
        return {id: self._slices.get(node, Read(node)) * self.count for id, node in self.gradients.items()}

    def add_updates(
        self,
        nodes: Mapping[NodeId, NodeId],
        statistics: Sequence[Mapping[NodeId, Expr]],
        loss: Expr,
        count: Expr | None = None,
    ) -> NodeId:
        """`nodes` hold the gradients, times any `count`. If they or the loss are not finite, nothing changes.

        Returns the node for `FAILED`.
        """
        g, recipe = self.builder, self.recipe
        gradients, is_sound = _conditioned(g, nodes, self._slices, loss, count, recipe)
        loss_is_finite, failed = is_finite(loss), call("not", is_sound)
        if recipe.scales_loss:
            # An overflow is routine, as long as a smaller scale may cure it.
            failed *= loss_is_finite * call("le", Read(LOSS_SCALE), _LOSS_SCALE_RANGE[0])
        verdict = g.f32(failed)
        self.assign_if(is_sound, [*statistics, *recipe.optimizer._updates(g, gradients)])
        if recipe.scales_loss:
            g.assign(_next_loss_scale(is_sound, loss_is_finite))
        return verdict

    def assign_if(self, condition: Expr, groups: Sequence[Mapping[NodeId, Expr]]) -> None:
        for values in _batched(self.builder, groups):
            self.builder.scope = f"{next(iter(values))}:update"
            self.builder.assign({id: select(condition, value, Read(id)) for id, value in values.items()})

    def graph(self, outputs: Mapping[str, NodeId]) -> Graph:
        graph = validation.graph_of(self.builder, list(outputs.values()))
        labels = {} if self._classes is None else {LABELS: Interval(0, self._classes)}
        return pipeline.trimmed(
            replace(graph, outputs=outputs, index_ranges={**graph.index_ranges, **labels}, trains=True)
        )


def _batched(g: Builder, groups: Sequence[Mapping[NodeId, Expr]]) -> Iterator[Mapping[NodeId, Expr]]:
    """Joins the updates of small vectors of one size, such as biases, which are less work than a launch."""
    waiting: dict[Shape, dict[NodeId, Expr]] = {}
    for values in groups:
        layout = g[next(iter(values))]
        if layout.rank != 1 or layout.size > _SMALL_VECTOR:
            yield values
            continue
        earlier = waiting.pop(layout.shape, {})
        if earlier and len(nodes_read(*earlier.values(), *values.values())) > _MOST_OPERANDS:
            yield earlier
            earlier = {}
        waiting[layout.shape] = {**earlier, **values}
    yield from waiting.values()


def _absorb_transposes(g: Builder, is_wanted: Callable[[NodeId], bool]) -> None:
    """PyTorch exports a linear layer's weights and attention's keys transposed, which would cost copies."""
    for id, product in g.primitives.items():
        if isinstance(product, Gemm) and isinstance(b := g.primitives[product.b], Permute):
            *batch, rows, columns = range(rank := g[b.id].rank)
            if [axis % rank for axis in b.order] == [*batch, columns, rows] and is_wanted(b.input):
                g.primitives[id] = replace(product, b=b.input, transpose_b=not product.transpose_b)


def _parameters(primitives: Sequence[Primitive]) -> set[NodeId]:
    floats = {p.id for p in primitives if isinstance(p, MutableData) and p.infer().dtype in FLOATS}
    return floats.difference(*(primitive.untrained_ids for primitive in primitives))


def _conditioned(
    g: Builder,
    nodes: Mapping[NodeId, NodeId],
    slices: Mapping[NodeId, Expr],
    loss: Expr,
    count: Expr | None,
    recipe: Recipe,
) -> tuple[dict[NodeId, Expr], Expr]:
    """The gradients, unscaled and clipped, and whether the step may be taken."""
    gradients = {id: slices.get(node, Read(node)) for id, node in nodes.items()}
    wholes = nodes_read(*(slices[node] for node in nodes.values() if node in slices))
    tensors = [*(node for node in nodes.values() if node not in slices), *wholes]
    unscale: Expr | float = 1
    if recipe.scales_loss or count is not None:
        # A node of its own, so that updates do not read these while they change.
        unscale = Read(g.f32(number(1) / (count or 1) / (Read(LOSS_SCALE) if recipe.scales_loss else 1)))
        gradients = {id: gradient * unscale for id, gradient in gradients.items()}
    if recipe.clip_norm is None:
        # Zero, or NaN if any value is not finite. Unlike a norm, it cannot overflow.
        watched = total_of(g, {x: None for id in tensors for x in _summands(g, id)}, lambda x: x * 0.0)
    else:
        watched = call("sqrt", total_of(g, tensors, lambda x: x * x)) * unscale
        shrink = Read(g.f32(call("min", recipe.clip_norm / (watched + 1e-6), 1)))
        gradients = {id: gradient * shrink for id, gradient in gradients.items()}
    return gradients, Read(g.f32(is_finite(loss + watched)))


def _summands(g: Builder, gradient: NodeId) -> Sequence[NodeId]:
    """For an embedding, the rows that its gradient is scattered from. The update then does that itself."""
    match g.primitives[gradient]:
        case SegmentReduce(term=Read() as rows):
            return [rows.node]
    return [gradient]


def is_finite(value: Expr) -> Expr:
    return call("lt", call("abs", value), math.inf)


def _next_loss_scale(is_sound: Expr, loss_is_finite: Expr) -> dict[NodeId, Expr]:
    """It halves when the gradients overflow, and doubles after a long run in which they do not.

    A loss that is itself not finite is no fault of the scale, so bad batches do not wear it down.
    """
    steps = select(is_sound, Read(STEPS_AT_SCALE) + 1, 0)
    grows = call("ge", steps, _STEPS_BEFORE_GROWTH)
    scale = Read(LOSS_SCALE) * select(is_sound, select(grows, 2, 1), select(loss_is_finite, 0.5, 1))
    least, most = _LOSS_SCALE_RANGE
    return {LOSS_SCALE: call("min", call("max", scale, least), most), STEPS_AT_SCALE: select(grows, 0, steps)}
