"""The candidate that ends a step of a loop, with all its copies in one launch."""

import math
from collections.abc import Iterator

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.opaque import Carry, EndOfStep
from cldnn.kernel_selector.plan import Plan

_GPU_GROUP_SIZE = 256
_CPU_CHUNK = 16 * EndOfStep.least_chunk
"""Less is not worth another thread."""
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2"}


class LoopCopies(Modelled[EndOfStep, int]):
    """The config is the work-group size."""

    engines = KERNEL_ENGINES
    takes_doubles = True

    def configs(self, problem: EndOfStep, device: DeviceDescription) -> Iterator[int]:
        yield 1 if device.is_cpu else min(_GPU_GROUP_SIZE, device.max_work_group)

    def launch_costs(
        self, problem: EndOfStep, config: int, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        yield cost_model.copy(device, sum(carry.source.nbytes for carry in problem.carries))

    def plan(self, problem: EndOfStep, config: int, device: DeviceDescription) -> Plan:
        dialect = dialect_for(device)
        sizes, chunk = dialect.sizes, _CPU_CHUNK if device.is_cpu else problem.least_chunk
        counts = [math.prod(carry.source.shape) for carry in problem.carries]

        def copy(carry: Carry, count: int) -> str:
            row = "now" if carry.direction else "0u"
            if carry.direction < 0:
                row = f"{sizes.unsigned(carry.target.shape[0])} - 1u - now"
            move = dialect.copy(carry.target, f"({row}) * {sizes.unsigned(count)} + at", carry.source, "at")
            return f"COPY({sizes.unsigned(count)}, {move})"

        macros = {
            "CHUNK": f"{chunk}u",
            "PARAMETERS": ", ".join(
                f"__global {_WORDS[x.dtype.itemsize]}* {x.name}" for x in problem.tensors
            ),
            "STEP": problem.output,
            "COUNTERS": problem.inputs[0],
            "COPIES": " ".join(map(copy, problem.carries, counts)),
        }
        tensors = {tensor.name: tensor for tensor in problem.tensors}
        written = {x.name for x in (*problem.written, problem.inputs[0], problem.output)}
        kernel = dialect.whole_kernel(["generic/end_of_step.cl"], macros, tensors, written, config)
        return Plan((dialect.launch(kernel, problem.tensors, problem.groups(counts, chunk), config),))
