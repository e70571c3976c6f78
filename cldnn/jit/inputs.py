"""Where a network's inputs wait for a run: on the device or, if they may decide shapes, on the host."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from cldnn.compiler.validation import graph_of
from cldnn.jit.shape_cache import Loaded, Specialiser
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.program import Program
from cldnn.runtime.backend import State
from cldnn.runtime.input_checks import checked_inputs, complete_inputs, declared_inputs, require_inputs


class FixedInputs:
    def __init__(self, program: Program, state: State) -> None:
        self.loaded = Loaded.of(program, state)
        self._graph = program._graph
        self._given = set[str]()

    def take(self, inputs: Mapping[str, ArrayLike], complete: bool) -> None:
        for id, array in (complete_inputs if complete else checked_inputs)(inputs, self._graph).items():
            self.loaded.runner.set_input(id, array)
            self._given.add(id)

    def ready(self) -> Loaded:
        require_inputs(self._given, self._graph)
        return self.loaded


class OpenInputs:
    def __init__(self, program: Program, state: State) -> None:
        assert program._open is not None
        state.declare(graph_of(Builder(), []))  # The settings can be changed before the first run.
        self.loaded: Loaded | None = None
        self._specialiser = Specialiser(program._engine, program._open, program._options, state)
        self._arrays: dict[str, Array] = {}
        self._have_changed = False

    def take(self, inputs: Mapping[str, ArrayLike], complete: bool) -> None:
        arrays = {id: array.copy() for id, array in declared_inputs(inputs, self._specialiser.inputs).items()}
        if complete:
            self.loaded = self._specialiser.ready_for(arrays)
        self._arrays |= arrays
        self._have_changed = not complete

    def ready(self) -> Loaded:
        if self._have_changed or self.loaded is None:
            self.loaded, self._have_changed = self._specialiser.ready_for(self._arrays), False
        return self.loaded
