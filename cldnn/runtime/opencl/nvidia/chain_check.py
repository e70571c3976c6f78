"""Tries chains on a device before any network uses them: they rest on PTX that no driver has promised."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.kernel import Kernel
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.runtime.backend import Backend, BoundKernel, DriverError
from cldnn.runtime.executable import Step
from cldnn.runtime.opencl.nvidia import chaining
from cldnn.storage import cache

_GROUP_SIZES = 128, 64, 256, 32, 128, 128, 64, 256
_REPEATS = 20


def chains_are_sound(backend: Backend, binary_of: Callable[[Kernel], bytes]) -> bool:
    """Only a pass is kept on disk."""
    key = cache.key_of("chains", backend.name, backend.driver, cache.package_digest())
    if cache.load(cache.Kind.devices, key) is not None:
        return True
    try:
        matches = _match_separate_launches(backend, binary_of)
    except DriverError:
        matches = False
    if matches:
        cache.save(cache.Kind.devices, key, [b"sound"])
    else:
        warnings.warn(
            f"joined kernels fail their test under {backend.driver}, so each runs alone", stacklevel=2
        )
    return matches


def _match_separate_launches(backend: Backend, binary_of: Callable[[Kernel], bytes]) -> bool:
    queue, count = backend.queue(profiling=False), backend.description.compute_units * min(_GROUP_SIZES) * 8
    start, layout = np.arange(count, dtype=np.int32), Layout("i32", "bfyx", (count,))
    buffers = queue.buffer_of(start), queue.allocate(layout.nbytes)
    steps = [Step("a test of chains", _kernel(size, count), (), count // size, size) for size in _GROUP_SIZES]
    arguments = [[buffers[n % 2], buffers[1 - n % 2], np.int32(n)] for n in range(len(steps))]

    def outcome(kernels: Sequence[BoundKernel]) -> Array:
        queue.upload(buffers[0], start)
        queue.launch([*kernels] * _REPEATS)
        return queue.read(buffers[0], layout)

    members = chaining.members_of(binary_of, steps, arguments)
    if not all(member.code for member in members):
        return False
    chain = chaining.bound_chain(backend, members, chaining.new_counters(backend), np.full(len(steps), count))
    return np.array_equal(outcome([chain]), outcome([*map(backend.bind, steps, arguments)]))


def _kernel(group_size: int, count: int) -> Kernel:
    constants = cl_kernels.defining({"GROUP_SIZE": group_size, "COUNT": count})
    return Kernel("\n".join([constants, cl_kernels.read("nvidia/chain_check.cl")]), may_chain=True)
