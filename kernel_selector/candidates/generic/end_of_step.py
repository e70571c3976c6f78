"""The candidate that ends a step of a loop, with all its copies in one launch."""

import math
from collections.abc import Iterator

from cldnn import cl_kernels
from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.codegen.size_arguments import SizeArguments
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Carry, EndOfStep
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Launch, Plan

_GPU_GROUP_SIZE = 256
_CPU_CHUNK = 16 * EndOfStep.least_chunk
"""Less is not worth another thread."""
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2"}


class LoopCopies(Modelled[EndOfStep, int]):
    """The config is the work-group size."""

    takes_doubles = True

    def configs(self, problem: EndOfStep, device: DeviceDescription) -> Iterator[int]:
        yield 1 if device.is_cpu else min(_GPU_GROUP_SIZE, device.max_work_group)

    def launch_costs(
        self, problem: EndOfStep, config: int, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        yield cost_model.copy(device, sum(carry.source.nbytes for carry in problem.carries))

    def plan(self, problem: EndOfStep, config: int, device: DeviceDescription) -> Plan:
        sizes, chunk = SizeArguments(), _CPU_CHUNK if device.is_cpu else problem.least_chunk
        counts = [math.prod(carry.source.shape) for carry in problem.carries]

        def copy(carry: Carry, count: int) -> str:
            row = "now" if carry.direction else "0"
            if carry.direction < 0:
                row = f"{sizes.unsigned(carry.target.shape[0])} - 1 - now"
            return f"COPY({carry.target.name}, {row}, {carry.source.name}, {sizes.unsigned(count)})"

        macros = {
            "CHUNK": f"{chunk}u",
            "GROUP_SIZE": config,
            "PARAMETERS": ", ".join(
                f"__global {_WORDS[x.dtype.itemsize]}* {x.name}" for x in problem.tensors
            ),
            "STEP": problem.output.name,
            "COUNTERS": problem.inputs[0].name,
            "COPIES": " ".join(map(copy, problem.carries, counts)),
        }
        source = "\n\n".join([sizes.defining(macros), cl_kernels.read("generic/end_of_step.cl")])
        groups = problem.groups(counts, chunk)
        return Plan((Launch(Kernel(source), problem.tensors, groups, config, sizes=sizes.values),))
