"""A headless context, and the thread that owns it.

A context is current in one thread at a time. With a thread of its own it can be used from any other, and
leaves alone whatever context the program draws with.
"""

import ctypes
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from OpenGL import EGL
from OpenGL import GLES3 as gl
from OpenGL.EGL.EXT import create_context_robustness as robustness
from OpenGL.error import Error as LibraryError

from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import DriverError, out_of_memory
from cldnn.runtime.forks import refuse_forked
from cldnn.runtime.gles.displays import Display
from cldnn.runtime.thread_pool import ThreadPool

T = TypeVar("T")

CONTEXT_LOST = 0x0507


class Context:
    def __init__(self, display: Display) -> None:
        self._thread = ThreadPool(1)
        self._unused = deque[Callable[[], None]]()
        self._is_lost = False
        # Mesa makes its LLVM's symbols global. Triton, which PyTorch imports late, would then crash on them.
        with suppress(ImportError):
            import_module("triton")
        self.call("make an OpenGL ES 3.1 context", lambda: _make_current(display))

    def call(self, purpose: str, function: Callable[[], T]) -> T:
        """Runs it in the context, and waits for it. The commands that it gives may still be under way."""
        refuse_forked()
        try:
            if not self._is_lost:
                return self._thread.submit(lambda: self._run(function)).result()
        except LibraryError as cause:
            if (code := getattr(cause, "err", None)) == gl.GL_OUT_OF_MEMORY:
                raise out_of_memory(purpose) from cause
            if code not in (CONTEXT_LOST, EGL.EGL_CONTEXT_LOST):
                raise DriverError(f"the OpenGL ES driver failed to {purpose}: {code or cause}") from cause
            self._is_lost = True
        raise Error(
            "the OpenGL ES context was lost, with all its buffers: the GPU was reset, as drivers do when a "
            "launch takes too long. Start the program again; if it recurs, use a smaller batch"
        )

    def delete_later(self, delete: Callable[[], None]) -> None:
        """For finalisers, which run in any thread, and at any moment."""
        self._unused.append(delete)

    def _run(self, function: Callable[[], T]) -> T:
        while self._unused:
            self._unused.popleft()()
        return function()


def integer(name: int) -> int:
    value = ctypes.c_int64()
    gl.glGetInteger64v(name, value)
    return value.value


def _make_current(display: Display) -> None:
    handle = display.handle()
    EGL.eglInitialize(handle, None, None)
    EGL.eglBindAPI(EGL.EGL_OPENGL_ES_API)
    config, count = EGL.EGLConfig(), EGL.EGLint()
    wanted = _attributes(EGL.EGL_RENDERABLE_TYPE, EGL.EGL_OPENGL_ES3_BIT, EGL.EGL_SURFACE_TYPE, 0)
    EGL.eglChooseConfig(handle, wanted, ctypes.pointer(config), 1, ctypes.pointer(count))
    version = [EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_CONTEXT_MINOR_VERSION, 1]
    if b"EGL_EXT_create_context_robustness" in EGL.eglQueryString(handle, EGL.EGL_EXTENSIONS):
        # Otherwise a reset would go unnoticed, and leave garbage in the buffers.
        version += [
            robustness.EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT,
            robustness.EGL_LOSE_CONTEXT_ON_RESET_EXT,
        ]
    context = EGL.eglCreateContext(handle, config, EGL.EGL_NO_CONTEXT, _attributes(*version))
    EGL.eglMakeCurrent(handle, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context)


def _attributes(*values: int) -> Any:
    return np.array([*values, EGL.EGL_NONE], np.int32)
