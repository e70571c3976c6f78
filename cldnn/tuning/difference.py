"""Compares two tensors on the device, without downloading them."""

import math

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.codegen.opencl_c import c_type
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Launch
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.runtime.backend import Backend, Buffer
from cldnn.tuning.timing import executor_of

_READS = {
    DType.f16: "vload_half(at, tensor)",
    DType.bf16: "as_float((uint)tensor[at] << 16)",
    DType.i4: "((char)(tensor[at] << 4) >> 4)",
}


def difference(backend: Backend, tensor: Tensor, actual: Buffer, expected: Buffer) -> list[float]:
    """The largest difference, and the largest finite magnitude in `expected`. It takes no doubles."""
    queue, is_cpu = backend.queue(profiling=False), backend.description.is_cpu
    groups, group_size = (64, 1) if is_cpu else (1024, min(64, backend.description.max_work_group))
    constants = {
        "TYPE": "ushort" if tensor.dtype == DType.bf16 else c_type(tensor),
        "VALUE": "float" if tensor.dtype in FLOATS else "ulong" if tensor.dtype == DType.u64 else "long",
        "READ(tensor, at)": _READS.get(tensor.dtype, "tensor[at]"),
        "RUN": 1024 if is_cpu else 1,
    }
    source = "\n".join((cl_kernels.defining(constants), cl_kernels.read("generic/difference.cl")))
    layout = Layout(DType.f32, Format.bfyx, (groups * group_size, 2))
    count = queue.buffer_of(np.array([math.prod(tensor.shape)], np.uint32))
    outcomes = queue.allocate(layout.nbytes)
    executor_of(
        backend, [(Launch(Kernel(source), (), groups, group_size), [actual, expected, count, outcomes])]
    ).execute()
    return [float(value) for value in queue.read(outcomes, layout).max(axis=0)]
