"""The graphs of a training step and of a prediction, for inputs of given shapes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cldnn.compiler import pipeline, validation
from cldnn.compiler.graph import Graph
from cldnn.primitives import MutableData
from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.errors import no_such, node_error
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import Filled
from cldnn.primitives.expr.expression import Expr, Read, call, select
from cldnn.training.backward import derive_gradients
from cldnn.training.losses import LABELS, Loss
from cldnn.training.optimizers import Optimizer
from cldnn.training.totals import total_of

LOSS = "loss"
FAILED = "failed"
"""Whether a step was skipped for a cause that the user must hear of."""
LOSS_SCALE, STEPS_AT_SCALE = "<loss scale>", "<steps at this scale>"

_FIRST_LOSS_SCALE = 2.0**12
_LOSS_SCALE_RANGE = 2.0**-14, 2.0**24
_STEPS_BEFORE_GROWTH = 2000


@dataclass(frozen=True)
class Recipe:
    loss: Loss
    optimizer: Optimizer
    clip_norm: float | None
    scales_loss: bool = False


def prediction_graph(primitives: Sequence[Primitive], outputs: Sequence[str]) -> Graph:
    return pipeline.trimmed(validation.build_graph([p.for_inference() for p in primitives], outputs))


def step_graph(primitives: Sequence[Primitive], recipe: Recipe) -> Graph:
    """Its outputs are `LOSS` and `FAILED`."""
    step = Step(primitives, recipe)
    failed = step.add_updates(step.gradients, step.statistics, step.loss)
    return step.graph({LOSS: step.loss, FAILED: failed})


class Step:
    """A step's nodes as far as the gradients, which are multiplied by `share` if that is given."""

    def __init__(
        self, primitives: Sequence[Primitive], recipe: Recipe, share: Primitive | None = None
    ) -> None:
        self._recipe = recipe
        self.builder = g = validation.expanded(primitives)
        output = recipe.loss.id
        if output not in g.primitives:
            raise no_such("node for the loss named", output, g.primitives)
        if g[output].dtype not in FLOATS:
            raise node_error(output, f"a loss on {g[output].dtype} values has no gradient; use a float node")
        forward = list(g.primitives.values())
        self.statistics = [g.primitives.pop(found.id).updates() for found in forward if found.updates()]

        g.scope = LOSS
        g.insert(Filled(LOSS_SCALE, _FIRST_LOSS_SCALE))
        g.insert(Filled(STEPS_AT_SCALE))
        self.loss, seed, self._classes = recipe.loss._add_to(g)
        seed = seed * Read(LOSS_SCALE) if recipe.scales_loss else seed
        seed = seed if share is None else seed * Read(g.insert(share))
        self.gradients = derive_gradients(
            g, forward, output, g.formula(seed, output), _parameters(primitives)
        )
        if not self.gradients:
            weights = [primitive.id for primitive in primitives if isinstance(primitive, MutableData)]
            raise node_error(
                output,
                f"it has no gradient for any weight{f' of {weights}' if weights else ''}; "
                "give the weights to train as MutableData",
            )
        for id in self.gradients:
            if (dtype := g[id].dtype) != DType.f32:
                raise node_error(
                    id, f"small updates vanish in {dtype}; store it as f32, and use precision='{dtype}'"
                )
        g.scope = "optimizer"

    def add_updates(
        self, nodes: Mapping[NodeId, NodeId], statistics: Sequence[Mapping[NodeId, Expr]], loss: NodeId
    ) -> NodeId:
        """`nodes` hold the gradients. If they or the loss are not finite, no weight changes.

        Returns the node for `FAILED`.
        """
        g, recipe = self.builder, self._recipe
        gradients, is_sound = _conditioned(g, nodes, loss, recipe)
        loss_is_finite, failed = _is_finite(Read(loss)), call("not", is_sound)
        if recipe.scales_loss:
            # An overflow is routine, as long as a smaller scale may cure it.
            failed *= loss_is_finite * call("le", Read(LOSS_SCALE), _LOSS_SCALE_RANGE[0])
        verdict = g.f32(failed)
        for values in (*statistics, *recipe.optimizer._updates(g, gradients)):
            g.scope = f"{next(iter(values))}:update"
            g.assign({id: select(is_sound, value, Read(id)) for id, value in values.items()})
        if recipe.scales_loss:
            g.assign(_next_loss_scale(is_sound, loss_is_finite))
        return verdict

    def graph(self, outputs: Mapping[str, NodeId]) -> Graph:
        graph = validation.graph_of(self.builder, list(outputs.values()))
        labels = {} if self._classes is None else {LABELS: Interval(0, self._classes)}
        return pipeline.trimmed(
            replace(
                graph, outputs=outputs, index_ranges={**graph.index_ranges, **labels}, checks_overflow=False
            )
        )


def _parameters(primitives: Sequence[Primitive]) -> set[NodeId]:
    floats = {p.id for p in primitives if isinstance(p, MutableData) and p.infer().dtype in FLOATS}
    return floats.difference(*(primitive.untrained_ids for primitive in primitives))


def _conditioned(
    g: Builder, nodes: Mapping[NodeId, NodeId], loss: NodeId, recipe: Recipe
) -> tuple[dict[NodeId, Expr], Expr]:
    """The gradients, unscaled and clipped, and whether the step may be taken."""
    gradients: dict[NodeId, Expr] = {id: Read(node) for id, node in nodes.items()}
    unscale: Expr | float = 1
    if recipe.scales_loss:
        # A node of its own, so that updates do not read the scale while it changes.
        unscale = Read(g.f32(1 / Read(LOSS_SCALE)))
        gradients = {id: gradient * unscale for id, gradient in gradients.items()}
    if recipe.clip_norm is None:
        # Zero, or NaN if any value is not finite. Unlike a norm, it cannot overflow.
        watched = total_of(g, nodes.values(), lambda x: x * 0.0)
    else:
        watched = call("sqrt", total_of(g, nodes.values(), lambda x: x * x)) * unscale
        shrink = Read(g.f32(call("min", recipe.clip_norm / (watched + 1e-6), 1)))
        gradients = {id: gradient * shrink for id, gradient in gradients.items()}
    return gradients, Read(g.f32(_is_finite(Read(loss) + watched)))


def _is_finite(value: Expr) -> Expr:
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
