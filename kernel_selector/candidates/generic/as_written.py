"""The candidate for a `Handwritten` problem, which brings its own kernel source."""

import math
from collections.abc import Iterator

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plans
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Handwritten
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Launch, Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.sizes import known_factor

_LARGEST_GROUP = 64


class HandwrittenKernel(Modelled[Handwritten, int]):
    """The config is the work-group size. It must divide the work, because the kernel checks no bounds."""

    def configs(self, problem: Handwritten, device: DeviceDescription) -> Iterator[int]:
        largest = 1 if device.is_cpu else min(_LARGEST_GROUP, device.max_work_group)
        yield largest if problem.is_by_groups else math.gcd(known_factor(problem.items), largest)

    def variations(self, problem: Handwritten, config: int, device: DeviceDescription) -> Iterator[int]:
        factor = _LARGEST_GROUP if problem.is_by_groups else known_factor(problem.items)
        return (size for size in (8, 32, 128, 256) if size <= device.max_work_group and factor % size == 0)

    def launch_costs(
        self, problem: Handwritten, config: int, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        copied = (input for input in problem.inputs if rewrites.plain(input)[0])
        return (cost_model.copy(device, tensor.nbytes) for tensor in (*copied, problem.output))

    def plan(self, problem: Handwritten, config: int, device: DeviceDescription) -> Plan:
        inputs = [rewrites.plain(input) for input in problem.inputs]
        tensors = (*(tensor for _, tensor in inputs), problem.output)
        source, groups = problem.source, problem.items // config
        if problem.is_by_groups:
            source, groups = f"#define GROUP_SIZE {config}\n{source}", problem.items
        own = Launch(Kernel(source), tensors, groups, config, sizes=problem.sizes)
        return auxiliary_plans((copy for copies, _ in inputs for copy in copies), device) + Plan((own,))
