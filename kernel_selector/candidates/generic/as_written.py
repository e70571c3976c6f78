"""The candidate for a `Handwritten` problem, which brings its own kernel source."""

import math
from collections.abc import Iterator

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plans
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.opaque import Handwritten
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Launch, Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.sizes import known_factor, typical

_LARGEST_GROUP = 64
_LARGEST_FOLDING_GROUP = 1024
_STEPS_PER_ITEM = 16
"""With fewer, a larger group would only spend longer at its barriers."""
_LOCAL_BYTES_PER_ITEM = 32


class HandwrittenKernel(Modelled[Handwritten, int]):
    """The config is the work-group size. It must divide the work, because the kernel checks no bounds.

    If a group's work items share `folded` axes, it grows with those.
    """

    engines = KERNEL_ENGINES

    def configs(self, problem: Handwritten, device: DeviceDescription) -> Iterator[int]:
        largest = 1 if device.is_cpu else _largest_group(problem, device)
        yield largest if problem.is_by_groups else math.gcd(known_factor(problem.items), largest)

    def variations(self, problem: Handwritten, config: int, device: DeviceDescription) -> Iterator[int]:
        factor = _LARGEST_GROUP if problem.is_by_groups else known_factor(problem.items)
        most = _largest_group(problem, device) if problem.folded else device.max_work_group
        return (size for size in (8, 32, 128, 256) if size <= most and factor % size == 0)

    def launch_costs(
        self, problem: Handwritten, config: int, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        copied = (input for input in problem.inputs if rewrites.plain(input)[0])
        return (cost_model.copy(device, tensor.nbytes) for tensor in (*copied, problem.output))

    def plan(self, problem: Handwritten, config: int, device: DeviceDescription) -> Plan:
        inputs = [rewrites.plain(input) for input in problem.inputs]
        tensors = (*(tensor for _, tensor in inputs), problem.output)
        if problem.is_by_groups:
            dialect, constants = dialect_for(device), dict(problem.constants)
            constants["LOCAL_BYTES"] = device.usable_local_memory
            named = dict(zip(problem.parameters, tensors, strict=True))
            kernel = dialect.whole_kernel([problem.source], constants, named, problem.parameters[-1:], config)
            own = dialect.launch(kernel, tensors, problem.items, config)
        else:
            own = Launch(Kernel(problem.source), tensors, problem.items // config, config)
        return auxiliary_plans((copy for copies, _ in inputs for copy in copies), device) + Plan((own,))


def _largest_group(problem: Handwritten, device: DeviceDescription) -> int:
    if not problem.folded:
        return min(_LARGEST_GROUP, device.max_work_group)
    by_work, by_memory = (
        typical(extent(problem.folded)) // _STEPS_PER_ITEM,
        device.usable_local_memory // _LOCAL_BYTES_PER_ITEM,
    )
    most = max(1, min(_LARGEST_FOLDING_GROUP, device.max_work_group, by_work, by_memory))
    return 1 << (most.bit_length() - 1)
