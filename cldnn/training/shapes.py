"""The shapes that a trainer's inputs may take, and the executables for them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias
from weakref import WeakSet

from cldnn.compiler.graph import Graph
from cldnn.frontend.template import Template
from cldnn.frontend.trial_sizes import trial_shapes
from cldnn.jit.case import Case
from cldnn.jit.operands import declared_origins
from cldnn.jit.shape_cache import Loaded, ShapeCache
from cldnn.jit.specialiser import Specialiser
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import Primitive
from cldnn.runtime.backend import Backend
from cldnn.runtime.input_checks import settled_shapes
from cldnn.runtime.state import State

Shapes: TypeAlias = Mapping[str, Shape]

_KEPT_EXECUTABLES = 6
_LONGEST_HISTORY = 16
"""Resuming compiles for each of these shapes."""


def case_for(template: Template, given: Shapes) -> Case:
    """An array's own shape, where that may differ from the declared one. A wrong one is refused later."""
    own = {}
    for id, input in template.inputs.items():
        if input.shape is None:
            raise node_error(id, "the model does not state its shape; give it with shapes=")
        if id in given and len(given[id]) == len(input.shape):
            pairs = enumerate(zip(input.shape, given[id], strict=True))
            own[id] = tuple(x if axis == 0 or isinstance(size, str) else size for axis, (size, x) in pairs)
            if 0 in own[id]:
                raise node_error(id, "the batch is empty; give at least one sample")
    settled_shapes(own, {id: template.inputs[id] for id in own})
    if len(own) == len(template.inputs):
        return Case.of(own)
    # An input that is left out follows the batch of those that state the same.
    batches = {(template.inputs[id].shape or ())[:1]: shape[:1] for id, shape in own.items()}
    trial = next(trial_shapes(template.inputs, own))
    return Case.of({id: batches.get(shape[:1], shape[:1]) + shape[1:] for id, shape in trial.items()} | own)


def primitives_at(template: Template, case: Case) -> Sequence[Primitive]:
    return template.instance(case.shapes).static("train").primitives


class Executables:
    """Which kernels serve a shape depends on the shapes that came before. So it keeps those."""

    def __init__(
        self,
        backend: Backend,
        state: State,
        template: Template,
        graph_of: Callable[[Sequence[Primitive]], Graph],
        options: BuildOptions,
    ) -> None:
        self.specialiser = Specialiser(
            backend, template, options, lambda it: graph_of(it.static("train").primitives)
        )
        self._new_cache = partial(ShapeCache, self.specialiser, state, _KEPT_EXECUTABLES)
        self.history: Sequence[Shapes] = ()
        """The shapes of the runs that needed a compile, in order."""
        self._cache: ShapeCache | None = None
        self._known = WeakSet[Loaded]()
        self._previewed: Case | None = None

    def loaded_for(self, case: Case) -> Loaded:
        if (loaded := self._found(case)) not in self._known:
            self._known.add(loaded)
            if case.shapes not in self.history:
                self.history = [*self.history, case.shapes][:_LONGEST_HISTORY]
        self._previewed = None
        return loaded

    def preview(self, case: Case) -> Loaded:
        """The same, but it has no effect on the kernels of later runs."""
        if (loaded := self._found(case)) not in self._known:
            self._previewed = case
        return loaded

    def resume(self, history: Sequence[Shapes]) -> None:
        """From now on it chooses the kernels that it would have, had it made that history itself."""
        if [*history] != [*self.history]:
            self.history, self._cache = history[:_LONGEST_HISTORY], None

    def _found(self, case: Case) -> Loaded:
        if self._cache is None or self._previewed not in (None, case):
            self._cache = self._previewed = None
            cache, template = self._new_cache(), self.specialiser.template
            for shapes in self.history:
                with suppress(Error):  # They may be those of another topology, or of a larger device.
                    self._known.add(_loaded(cache, case_for(template, shapes)))
            self._cache = cache
        return _loaded(self._cache, case)


def _loaded(cache: ShapeCache, case: Case) -> Loaded:
    return cache.loaded_for(case, lambda: declared_origins(case.shapes, cache.specialiser.template.inputs))
