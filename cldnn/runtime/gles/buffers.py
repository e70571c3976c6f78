"""Storage buffers. All but their finalisers must be called in the context."""

import ctypes
import weakref

import numpy as np
from OpenGL import GLES3 as gl

from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.gles.context import Context

ALIGNMENT = 16
"""A shader may read the whole of a tensor's last vector."""


class Buffer:
    def __init__(self, context: Context, size: int) -> None:
        self.size, self.name = size, (name := int(gl.glGenBuffers(1)))
        weakref.finalize(self, context.delete_later, lambda: gl.glDeleteBuffers(1, [name]))
        gl.glBindBuffer(gl.GL_COPY_WRITE_BUFFER, name)
        gl.glBufferData(gl.GL_COPY_WRITE_BUFFER, aligned(max(size, 1)), None, gl.GL_DYNAMIC_COPY)

    def write(self, array: Array) -> None:
        values = np.ascontiguousarray(array)
        gl.glBindBuffer(gl.GL_COPY_WRITE_BUFFER, self.name)
        gl.glBufferSubData(gl.GL_COPY_WRITE_BUFFER, 0, values.nbytes, ctypes.c_void_p(values.ctypes.data))

    def read_into(self, array: Array) -> None:
        """Waits for the commands that write it. The array is contiguous."""
        gl.glBindBuffer(gl.GL_COPY_READ_BUFFER, self.name)
        mapped = gl.glMapBufferRange(gl.GL_COPY_READ_BUFFER, 0, array.nbytes, gl.GL_MAP_READ_BIT)
        ctypes.memmove(array.ctypes.data, mapped, array.nbytes)
        gl.glUnmapBuffer(gl.GL_COPY_READ_BUFFER)

    def copy_from(self, source: "Buffer", nbytes: int, offset: int = 0, source_offset: int = 0) -> None:
        gl.glBindBuffer(gl.GL_COPY_READ_BUFFER, source.name)
        gl.glBindBuffer(gl.GL_COPY_WRITE_BUFFER, self.name)
        gl.glCopyBufferSubData(gl.GL_COPY_READ_BUFFER, gl.GL_COPY_WRITE_BUFFER, source_offset, offset, nbytes)


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT
