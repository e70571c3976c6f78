"""The shapes that a trainer's inputs may take, and the programs for those that were used last."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from cldnn.compiler.graph import Graph
from cldnn.engine import Engine
from cldnn.frontend.template import Template
from cldnn.jit.shape_cache import Loaded
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import Primitive
from cldnn.program import Program
from cldnn.runtime.backend import State

_KEPT_BATCH_SIZES = 4

_TRIAL_SIZES = 2, 64
"""For a batch and any other size that a model leaves open, until the first step settles them."""

Shapes: TypeAlias = tuple[tuple[str, Shape], ...]


def shapes_for(template: Template, given: Mapping[str, Shape]) -> Shapes:
    """An array's own shape, where that may differ from the declared one. A wrong one is refused later."""
    shapes = {}
    for id, input in template.inputs.items():
        if input.shape is None:
            raise node_error(id, "the model does not state its shape; give it with shapes=")
        shapes[id] = _shape_for(input.shape, given.get(id, ()))
        if 0 in shapes[id]:
            raise node_error(id, "the batch is empty; give at least one sample")
    return tuple(shapes.items())


def _shape_for(declared: Sequence[int | str], given: Shape) -> Shape:
    def size_of(axis: int, size: int | str) -> int:
        if len(given) == len(declared) and (axis == 0 or isinstance(size, str)):
            return given[axis]
        return _TRIAL_SIZES[axis > 0] if isinstance(size, str) else size

    return tuple(size_of(axis, size) for axis, size in enumerate(declared))


def primitives_at(template: Template, shapes: Shapes) -> Sequence[Primitive]:
    return template.static_instance(dict(shapes), "train").primitives


def specialiser(
    engine: Engine,
    state: State,
    template: Template,
    graph_of: Callable[[Sequence[Primitive]], Graph],
    options: BuildOptions,
) -> Callable[[Shapes], Loaded]:
    @lru_cache(_KEPT_BATCH_SIZES)
    def specialised(shapes: Shapes) -> Loaded:
        graph = graph_of(primitives_at(template, shapes))
        return Loaded.of(Program._of_graph(engine, graph, options), state)

    return specialised
