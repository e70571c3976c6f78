"""Binds a shader's arguments, and dispatches it. All of it must be called in the context."""

from collections.abc import Sequence
from ctypes import CFUNCTYPE, c_int, c_uint, c_void_p, cast
from typing import Any

import numpy as np
from OpenGL import EGL
from OpenGL import GLES3 as gl

from cldnn.kernel_selector.kernel import Kernel, Spill
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import node_error
from cldnn.runtime.backend import Argument, Words
from cldnn.runtime.executable import Step
from cldnn.runtime.gles.buffers import Buffer, aligned
from cldnn.runtime.gles.context import Context
from cldnn.runtime.gles.programs import Program

MOST_GROUPS = 65535
"""In one dispatch, on any device."""
_FLUSHES = 2, 8, 32
"""After so many launches the GPU is told to begin. A driver would otherwise keep it waiting for many more."""


class BoundShader:
    """A program, and what it is to be launched with. `codegen/glsl.py` has the other side."""

    def __init__(
        self, step: Step[Kernel], program: Program, arguments: Sequence[Argument], items: Array
    ) -> None:
        self.node, self.program = step.node, program
        self.buffers = {at: x for at, x in enumerate(arguments) if isinstance(x, Buffer)}
        self.spills, self._items, self._group_size = step.kernel.spills, items, step.group_size
        spilled = {spill.position for spill in self.spills}
        self.bound = [at for at in self.buffers if at not in spilled]
        scalars = [x for x in arguments if isinstance(x, np.int32)]
        # The first group's number, a zero, the scalars, and the word where each spill starts.
        self.launch = np.array([0, 0, *scalars, *[0] * len(spilled)], np.int32)
        self.sizes = next((x.values for x in arguments if isinstance(x, Words)), None)
        uniforms = {"launch": self.launch, "sizes.at": self.sizes}
        self.uniforms = [
            (program.location(id), x.size, x.ctypes.data) for id, x in uniforms.items() if x is not None
        ]

    @property
    def groups(self) -> int:
        return self._items.item() // self._group_size  # type: ignore[no-any-return]

    def spilled_bytes(self, spill: Spill) -> int:
        nbytes = (
            spill.nbytes if self.sizes is None or spill.size_slot is None else self.sizes[spill.size_slot]
        )
        return int(min(nbytes, self.buffers[spill.position].size))


class Launcher:
    def __init__(self, context: Context, largest_buffer: int) -> None:
        self._context, self._largest_buffer = context, largest_buffer
        self._spilled = Buffer(context, 0)
        self._cut_short: Buffer | None = None
        # PyOpenGL's own wrappers take longer than the driver does. Errors are asked for after a whole run.
        self._use = _function("glUseProgram", c_uint)
        self._bind = _function("glBindBufferBase", c_uint, c_uint, c_uint)
        self._set = _function("glUniform1uiv", c_int, c_int, c_void_p)
        self._dispatch = _function("glDispatchCompute", c_uint, c_uint, c_uint)
        self._barrier = _function("glMemoryBarrier", c_uint)
        self._flush = _function("glFlush")

    def watch_loops(self) -> None:
        """For a driver that cuts loops short: see `glsl/main.glsl`."""
        self._cut_short = Buffer(self._context, 4)
        self._cut_short.write(np.zeros(1, np.uint32))
        gl.glBindBufferBase(gl.GL_ATOMIC_COUNTER_BUFFER, 0, self._cut_short.name)

    def launch(self, shaders: Sequence[BoundShader]) -> None:
        storage, between = int(gl.GL_SHADER_STORAGE_BUFFER), int(gl.GL_SHADER_STORAGE_BARRIER_BIT)
        for count, shader in enumerate(shaders, 1):
            self._use(shader.program.name)
            for binding, position in enumerate(shader.bound):
                self._bind(storage, binding, shader.buffers[position].name)
            copies = self._spill(shader) if shader.spills else ()
            groups = shader.groups
            for first in range(0, groups, MOST_GROUPS):
                shader.launch[0] = first
                for uniform in shader.uniforms:
                    self._set(*uniform)
                self._dispatch(min(groups - first, MOST_GROUPS), 1, 1)
            self._barrier(gl.GL_ALL_BARRIER_BITS if copies else between)
            if count in _FLUSHES:
                self._flush()
            for buffer, nbytes, start in copies:
                buffer.copy_from(self._spilled, nbytes, source_offset=start)
            if self._cut_short:
                self._check_loops(shader.node, self._cut_short)
        gl.glMemoryBarrier(gl.GL_ALL_BARRIER_BITS)
        gl.glFlush()

    def _spill(self, shader: BoundShader) -> list[tuple[Buffer, int, int]]:
        """Copies arguments to the last binding. Returns those to copy back, with their bytes and start."""
        sizes = [*map(shader.spilled_bytes, shader.spills)]
        *starts, end = np.cumsum([0, *map(aligned, sizes)]).tolist()
        if end > self._largest_buffer:
            raise node_error(
                shader.node,
                f"its kernel has more tensors than the device can bind, and the rest take {end:,} bytes, "
                f"where one buffer holds {self._largest_buffer:,}; use a smaller batch",
            )
        if end > self._spilled.size:
            self._spilled = Buffer(self._context, end)
        shader.launch[-len(starts) :] = np.array(starts) // 4
        gl.glMemoryBarrier(gl.GL_BUFFER_UPDATE_BARRIER_BIT)
        copies = [
            (shader.buffers[spill.position], nbytes, start)
            for spill, nbytes, start in zip(shader.spills, sizes, starts, strict=True)
        ]
        for buffer, nbytes, start in copies:
            self._spilled.copy_from(buffer, nbytes, start)
        gl.glBindBufferBase(gl.GL_SHADER_STORAGE_BUFFER, len(shader.bound), self._spilled.name)
        return [copy for copy, spill in zip(copies, shader.spills, strict=True) if spill.is_written]

    def _check_loops(self, node: str, counter: Buffer) -> None:
        gl.glMemoryBarrier(gl.GL_BUFFER_UPDATE_BARRIER_BIT)
        counter.read_into(count := np.empty(1, np.uint32))
        if count[0]:
            counter.write(np.zeros(1, np.uint32))
            raise node_error(
                node,
                "its loops are longer than this OpenGL ES driver runs them, so its result would be wrong; "
                "use smaller inputs, a GPU, or the OpenCL device 'cpu'",
            )


def _function(name: str, *parameters: Any) -> Any:
    return cast(EGL.eglGetProcAddress(name.encode()), CFUNCTYPE(None, *parameters))
