"""Where a network's inputs wait for a run: on the device or, if they may decide shapes, on the host."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from cldnn.jit.shape_cache import Loaded, ShapeCache
from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.input_checks import checked_inputs, complete_inputs, declared_inputs, require_inputs


class FixedInputs:
    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        self._inputs = loaded.executable.inputs
        self._given = set[str]()

    def take(self, inputs: Mapping[str, ArrayLike], complete: bool) -> None:
        for id, array in (complete_inputs if complete else checked_inputs)(inputs, self._inputs).items():
            self.loaded.executor.set_input(id, array)
            self._given.add(id)

    def ready(self) -> Loaded:
        require_inputs(self._given, self._inputs)
        return self.loaded


class DynamicInputs:
    def __init__(self, shapes: ShapeCache) -> None:
        self.loaded: Loaded | None = None
        self._shapes, self._declared = shapes, shapes.specialiser.template.inputs
        self._arrays: dict[str, Array] = {}
        self._have_changed = False

    def take(self, inputs: Mapping[str, ArrayLike], complete: bool) -> None:
        arrays = {id: array.copy() for id, array in declared_inputs(inputs, self._declared).items()}
        if complete:
            self.loaded = self._shapes.ready_for(arrays)
        self._arrays |= arrays
        self._have_changed = not complete

    def ready(self) -> Loaded:
        if self._have_changed or self.loaded is None:
            self.loaded, self._have_changed = self._shapes.ready_for(self._arrays), False
        return self.loaded
