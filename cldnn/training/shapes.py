"""The shapes that a trainer's inputs may take, and the executables for those that were used last."""

from collections.abc import Callable, Mapping, Sequence

from cldnn.compiler.graph import Graph
from cldnn.frontend.template import Template
from cldnn.jit.case import Case
from cldnn.jit.operands import declared_origins
from cldnn.jit.shape_cache import Loaded, ShapeCache
from cldnn.jit.specialiser import Specialiser
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import Primitive
from cldnn.runtime.backend import Backend
from cldnn.runtime.state import State

_KEPT_BATCH_SIZES = 4

_TRIAL_SIZES = 2, 64
"""For a batch and any other size that a model leaves open, until the first step settles them."""


def case_for(template: Template, given: Mapping[str, Shape]) -> Case:
    """An array's own shape, where that may differ from the declared one. A wrong one is refused later."""
    shapes = {}
    for id, input in template.inputs.items():
        if input.shape is None:
            raise node_error(id, "the model does not state its shape; give it with shapes=")
        shapes[id] = _shape_for(input.shape, given.get(id, ()))
        if 0 in shapes[id]:
            raise node_error(id, "the batch is empty; give at least one sample")
    return Case.of(shapes)


def _shape_for(declared: Sequence[int | str], given: Shape) -> Shape:
    def size_of(axis: int, size: int | str) -> int:
        if len(given) == len(declared) and (axis == 0 or isinstance(size, str)):
            return given[axis]
        return _TRIAL_SIZES[axis > 0] if isinstance(size, str) else size

    return tuple(size_of(axis, size) for axis, size in enumerate(declared))


def loaded_for(cache: ShapeCache, case: Case) -> Loaded:
    return cache.loaded_for(case, lambda: declared_origins(case.shapes, cache.specialiser.template.inputs))


def primitives_at(template: Template, case: Case) -> Sequence[Primitive]:
    return template.instance(case.shapes).static("train").primitives


def shape_cache(
    backend: Backend,
    state: State,
    template: Template,
    graph_of: Callable[[Sequence[Primitive]], Graph],
    options: BuildOptions,
) -> ShapeCache:
    specialiser = Specialiser(backend, template, options, lambda it: graph_of(it.static("train").primitives))
    return ShapeCache(specialiser, state, _KEPT_BATCH_SIZES)
