"""What differs between OpenCL drivers. `pocl/` and `nvidia/` extend this; the others use it as it is."""

from collections.abc import Callable, Sequence

import pyopencl as cl

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.backend import Argument, Backend, Chain
from cldnn.runtime.executable import Step
from cldnn.runtime.opencl.launching import Launcher


class Driver:
    compiles_one_at_a_time = False
    """Whether only other processes can build kernels side by side."""
    buffers_are_host_memory = False

    def __init__(self, device: cl.Device) -> None:
        self.device = device

    def refined(self, description: DeviceDescription) -> DeviceDescription:
        """With what this driver offers beyond OpenCL's own queries."""
        return description

    def prepare(self) -> None:
        """Before the device is first used."""

    def options(self, kernel: Kernel) -> list[str]:
        """All that a binary depends on, beside its source, its device and the driver's version."""
        is_rounded = self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        # Without one of these, floor(6 / 3) may be 1.
        division = "-cl-fp32-correctly-rounded-divide-sqrt" if is_rounded else "-DCORRECTS_DIVISION"
        # A driver's default is OpenCL C 1.2, where the extension's functions may not be declared.
        return ["-w", division, *["-cl-std=CL3.0"] * (Need.integer_dot_product in kernel.needs)]

    def compiled(self, kernel: Kernel, context: cl.Context) -> tuple[cl.Program, bytes]:
        """From its source: the program, and the binary to keep."""
        program = built(cl.Program(context, kernel.source), self.options(kernel))
        return program, program.binaries[0]

    def loaded(self, kernel: Kernel, binary: bytes, context: cl.Context) -> cl.Program:
        return built(cl.Program(context, [self.device], [binary]), self.options(kernel))

    def work_group_limit(self, kernel: cl.Kernel) -> int:
        return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)

    def launcher(self, program_of: Callable[[Kernel], cl.Program]) -> Launcher:
        """For a device whose buffers the host can reach."""
        return Launcher()

    def chains(
        self,
        backend: Backend,
        binary_of: Callable[[Kernel], bytes],
        steps: Sequence[Step[Kernel]],
        arguments: Sequence[Sequence[Argument]],
        items: Array | None,
    ) -> list[Chain]:
        return []


def built(program: cl.Program, options: list[str]) -> cl.Program:
    program.build(options, cache_dir=False)  # type: ignore[arg-type]
    return program
