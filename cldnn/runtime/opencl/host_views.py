"""Reaches a buffer's own memory, where a CPU runtime keeps it in the host's."""

import ctypes

import numpy as np
import pyopencl as cl

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Format, Layout


def address_of(queue: cl.CommandQueue, buffer: cl.Buffer) -> int:
    if isinstance(buffer.hostbuf, np.ndarray):
        return buffer.hostbuf.ctypes.data
    mapped, _ = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, (1,), np.dtype(np.uint8))
    mapped.base.release(queue).wait()
    return int(mapped.ctypes.data)


def view_of(queue: cl.CommandQueue, buffer: cl.Buffer, layout: Layout) -> Array:
    """In logical order. It lasts as long as the buffer. Touch it only while no command uses that."""
    memory = (ctypes.c_byte * layout.nbytes).from_address(address_of(queue, buffer))
    strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, layout.dtype.numpy, memoryview(memory), strides=strides)


def maps_in_place(queue: cl.CommandQueue) -> bool:
    """Whether a mapping is the buffer itself, as it is if it sees what is written meanwhile."""
    layout = Layout("u8", Format.bfyx, (256,))
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, layout.nbytes)
    cl.enqueue_copy(queue, buffer, np.zeros(layout.shape, np.uint8))
    mapped, _ = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, layout.shape, np.dtype(np.uint8))
    cl.enqueue_copy(queue, buffer, np.ones(layout.shape, np.uint8))
    is_itself = bool(mapped.all())
    mapped.base.release(queue).wait()
    return is_itself
