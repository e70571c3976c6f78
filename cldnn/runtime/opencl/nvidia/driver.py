"""What NVIDIA's own driver offers: inline PTX, and binaries that are PTX text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyopencl as cl

from cldnn.kernel_selector.device import DeviceDescription, DotProduct, TensorCores
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.backend import Argument, Backend, Chain
from cldnn.runtime.executable import Step
from cldnn.runtime.opencl.driver import Driver
from cldnn.runtime.opencl.nvidia import chain_check, chaining, ptx

_PASCAL_DP4A, _AMPERE, _HOPPER = (6, 1), (8, 0), (9, 0)
_TENSOR_MEMORY = {_HOPPER: 227 * 1024}
"""Only where a kernel has been seen to get more than the driver reports."""


def is_nvidia(device: cl.Device) -> bool:
    return (
        device.platform.name == "NVIDIA CUDA" and "cl_nv_device_attribute_query" in device.extensions.split()
    )


class NvidiaDriver(Driver):
    compiles_one_at_a_time = True

    def __init__(self, device: cl.Device) -> None:
        super().__init__(device)
        self._capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
        self._may_chain: bool | None = None

    def refined(self, description: DeviceDescription) -> DeviceDescription:
        capability = self._capability
        cores = TensorCores.warp if capability >= _AMPERE else TensorCores.none
        return replace(
            description,
            dot_product=DotProduct.dp4a if capability >= _PASCAL_DP4A else DotProduct.shifts,
            tensor_cores=TensorCores.warpgroup if capability == _HOPPER else cores,
            tensor_memory=_TENSOR_MEMORY.get(capability, description.local_memory),
            family="sm_{}{}".format(*capability),
        )

    def options(self, kernel: Kernel) -> list[str]:
        takes_ptx = self._capability >= _AMPERE and Need.no_ptx not in kernel.needs
        return super().options(kernel) + ["-DHAS_PTX"] * takes_ptx

    def compiled(self, kernel: Kernel, context: cl.Context) -> tuple[cl.Program, bytes]:
        if Need.ptx_source in kernel.needs:
            return self.loaded(kernel, kernel.source.encode(), context), kernel.source.encode()
        program, binary = super().compiled(kernel, context)
        amended = ptx.amended(binary, kernel)
        return program if amended == binary else self.loaded(kernel, amended, context), amended

    def work_group_limit(self, kernel: cl.Kernel) -> int:
        """The driver reports 256 for any kernel, but fits the registers to the size that one requires."""
        required = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, self.device)
        return max(super().work_group_limit(kernel), math.prod(required))

    def chains(
        self,
        backend: Backend,
        binary_of: Callable[[Kernel], bytes],
        steps: Sequence[Step[Kernel]],
        arguments: Sequence[Sequence[Argument]],
        items: Array | None,
    ) -> list[Chain]:
        if self._may_chain is None:
            self._may_chain = chain_check.chains_are_sound(backend, binary_of)
        return chaining.chains(backend, binary_of, steps, arguments, items) if self._may_chain else []
