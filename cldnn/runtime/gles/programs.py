"""Turns shaders into programs: from memory, from the cache on disk, or by the driver's compiler."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from OpenGL import GLES3 as gl
from OpenGL.error import GLError

from cldnn.kernel_selector.kernel import Kernel
from cldnn.runtime.backend import DriverError
from cldnn.runtime.gles.context import Context, integer
from cldnn.storage import cache

_KEPT_UNUSED = 64
_FORMAT_BYTES = 4
"""A cache entry starts with the number of its binary's format."""


class Program:
    def __init__(self, context: Context) -> None:
        self.name = name = gl.glCreateProgram()
        weakref.finalize(self, context.delete_later, lambda: gl.glDeleteProgram(name))

    def location(self, uniform: str) -> int:
        return int(gl.glGetUniformLocation(self.name, uniform))

    @property
    def is_linked(self) -> bool:
        return bool(gl.glGetProgramiv(self.name, gl.GL_LINK_STATUS))

    def compile(self, source: str) -> None:
        shader = gl.glCreateShader(gl.GL_COMPUTE_SHADER)
        gl.glAttachShader(self.name, shader)
        gl.glDeleteShader(shader)  # It lasts as long as it is attached.
        gl.glShaderSource(shader, source)
        gl.glCompileShader(shader)
        if not gl.glGetShaderiv(shader, gl.GL_COMPILE_STATUS):
            raise _refusal(gl.glGetShaderInfoLog(shader))
        gl.glProgramParameteri(self.name, gl.GL_PROGRAM_BINARY_RETRIEVABLE_HINT, gl.GL_TRUE)
        gl.glLinkProgram(self.name)
        if not self.is_linked:
            raise _refusal(gl.glGetProgramInfoLog(self.name))
        gl.glDetachShader(self.name, shader)

    def load(self, entry: bytes) -> None:
        """A driver that has changed refuses it, and the program stays unlinked."""
        binary = entry[_FORMAT_BYTES:]
        with suppress(GLError):
            gl.glProgramBinary(
                self.name, int.from_bytes(entry[:_FORMAT_BYTES], "little"), binary, len(binary)
            )

    def entry(self) -> bytes:
        binary = np.empty(gl.glGetProgramiv(self.name, gl.GL_PROGRAM_BINARY_LENGTH), np.uint8)
        length, format = np.zeros(1, np.int32), np.zeros(1, "<u4")
        gl.glGetProgramBinary(self.name, binary.size, length, format, binary)
        return format.tobytes() + binary[: length[0]].tobytes()


class Programs:
    """A program stays in memory while a kernel needs it, and for a while after. Use it in the context."""

    def __init__(self, context: Context, compiler: str) -> None:
        self._context, self._compiler = context, compiler
        self._has_binaries = integer(gl.GL_NUM_PROGRAM_BINARY_FORMATS) > 0
        self._alive = weakref.WeakValueDictionary[str, Program]()
        self._newest = deque[Program](maxlen=_KEPT_UNUSED)
        self.has_saved = False
        """Whether the cache has grown since this was last cleared."""

    def __getitem__(self, kernel: Kernel) -> Program:
        if (program := self._alive.get(kernel.source)) is None:
            program = self._alive[kernel.source] = self._built(kernel.source)
            self._newest.append(program)
        return program

    def _built(self, source: str) -> Program:
        program, key = Program(self._context), cache.key_of(self._compiler, source)
        if self._has_binaries and (entry := cache.load(cache.Kind.kernels, key)):
            program.load(entry)
        if not program.is_linked:
            program.compile(source)
            if self._has_binaries:
                cache.save(cache.Kind.kernels, key, [program.entry()])
                self.has_saved = True
        return program


def _refusal(log: bytes) -> DriverError:
    return DriverError(f"the OpenGL ES driver refused a shader: {log.decode(errors='replace').strip()}")
