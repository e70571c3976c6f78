"""What stays on the device between runs: variables and constants. Executables for several shapes share it."""

import os
from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout, in_memory_order
from cldnn.primitives.core.sources import DRAW, RUN, SETTINGS, UNSEEDED_DRAW
from cldnn.runtime.backend import Backend, Buffer
from cldnn.runtime.executable import BufferSpec, Executable, Variable
from cldnn.runtime.executor import Executor

_LEAST_LAZY_BYTES = 2**16


class State:
    def __init__(self, backend: Backend, profiling: bool) -> None:
        self.layouts: dict[str, Layout] = {}
        """Of the variables."""
        self._backend, self._profiling = backend, profiling
        self._queue = backend.queue(profiling)
        self._variables: dict[str, Buffer] = {}
        # One id may mean other values at another shape, so constants are shared by content.
        self._constants = WeakValueDictionary[str, Buffer]()
        self._draws, self._entropy = 0, int.from_bytes(os.urandom(4))
        self.declare({id: Variable(setting.infer(), setting.values) for id, setting in SETTINGS.items()})

    def declare(self, variables: Mapping[str, Variable]) -> None:
        """Gives them their first values, unless they have values already."""
        for id, variable in variables.items():
            if id not in self.layouts:
                self._variables[id] = self._buffer_of(variable)
                self.layouts[id] = variable.layout
            assert variable.layout == self.layouts[id]

    def read(self, id: str) -> Array:
        return self._queue.read(self._variables[id], self.layouts[id])

    def write(self, id: str, array: Array) -> None:
        self._queue.upload(self._variables[id], in_memory_order(array, self.layouts[id]))

    def renew_noise(self, run: int) -> None:
        """Before each execution that draws random numbers. Dropout draws from the number of the `run`."""
        counts = {RUN: run, DRAW: self._draws, UNSEEDED_DRAW: self._draws + self._entropy}
        for id, count in counts.items():
            self.write(id, np.array(count % 2**31, np.int32))
        self._draws += 1

    def load(self, executable: Executable[Any]) -> Executor:
        self.declare(executable.variables)
        buffers = ((number, self._lasting(spec)) for number, spec in enumerate(executable.buffers))
        given = {number: buffer for number, buffer in buffers if buffer is not None}
        return Executor(executable, self._backend, given, self._profiling)

    def _buffer_of(self, variable: Variable) -> Buffer:
        initial, layout = variable.initial, variable.layout
        if layout.nbytes >= _LEAST_LAZY_BYTES and initial.size == 1 and not any(initial.tobytes()):
            return self._queue.zeros(layout.nbytes)
        return self._queue.buffer_of(in_memory_order(np.broadcast_to(initial, layout.shape), layout))

    def _lasting(self, spec: BufferSpec) -> Buffer | None:
        if spec.contents is None:
            return None if spec.variable is None else self._variables[spec.variable]
        if (buffer := self._constants.get(spec.digest)) is None:
            buffer = self._constants[spec.digest] = self._queue.constant(spec.contents)
        return buffer
