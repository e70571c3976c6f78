"""The candidate for `attention.cl`: fused attention with an online softmax, on NVIDIA's tensor cores."""

import math
from collections.abc import Iterator
from dataclasses import replace

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_costs, auxiliary_plans
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription, TensorCores
from cldnn.kernel_selector.ir.indexing import ceil_div, extent
from cldnn.kernel_selector.ir.problems import Attention, Map
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.kernel_selector.transforms.mma_operands import has_mma_layout
from cldnn.primitives.core.dtypes import DType

_BLOCK = 64
_CLOCKS_PER_SCORING = 48
"""For each instruction of the score: a work item has 16 pairs of a block, and each waits about 3 clocks."""
_GROUP_SIZES = 64, 128, 160, 224, 256


def takes_head_size(size: int) -> bool:
    return size % 16 == 0 and running_softmax.takes_head_size(size)


class TensorAttention(Modelled[Attention, int]):
    """The config is the work-group size. Each warp takes 16 queries."""

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        *_, depth, column = problem.axes
        if not device.tensor_cores:
            return f"it needs {TensorCores.warp.hardware}"
        if not (takes_head_size(depth.size) and takes_head_size(column.size)):
            return f"it takes heads of up to {running_softmax.LARGEST_HEAD} values, in multiples of 16"
        if not problem.narrow_type:
            return 'it takes f16 or bf16 operands; precision="f16" or "bf16" allows f32 ones'
        if (
            running_softmax.moving_band(problem)
            and _in_mma_layout(problem)[1].operands[1:] != problem.operands[1:]
        ):
            return f"it would copy the whole cache; store keys and values as {problem.narrow_type}, in bfyx"
        return (
            None
            if any(self.configs(problem, device))
            else "it needs larger work groups, or more local memory"
        )

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[int]:
        for size in _GROUP_SIZES:
            if size <= device.max_work_group and _local_bytes(problem, size) <= device.usable_tensor_memory:
                yield size

    def launch_costs(
        self, problem: Attention, config: int, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        batch, row, token, depth, column = problem.axes
        for copy in _in_mma_layout(problem)[0]:
            yield from auxiliary_costs(copy, device)
        per_unit = ceil_div(extent(batch) * ceil_div(row.size, config // 2), device.compute_units)
        scoring = counting.instructions(problem.score_elements, [problem.score], (token,), 2).total
        block = CostFeatures(
            warps=config / 32 * (150 + depth.size + column.size + 2 * scoring),
            copies=3 * (depth.size + column.size),
        )
        blocks = math.ceil(running_softmax.visited_tokens(problem, config // 2) / _BLOCK)
        waiting = CostFeatures(
            waiting=(1500 + (1500 + _CLOCKS_PER_SCORING * scoring) * blocks)
            * ceil_div(per_unit, _groups_per_unit(problem, config, device))
        )
        moved = CostFeatures(bytes=running_softmax.moved_bytes(problem))
        yield cost_model.launch("attention", device, block * (per_unit * blocks), waiting, moved=moved)

    def plan(self, problem: Attention, config: int, device: DeviceDescription) -> Plan:
        copies, problem = _in_mma_layout(problem)
        batch, row, token, depth, column = problem.axes
        variables = {"g": batch, "i": (row,), "j": (token,), "d": (depth,), "c": (column,)}
        source = running_softmax.AttentionSource(problem, variables, width=2)
        source.define_pointer("query_pointer", problem.query, "g i d", None)
        source.define_pointer("key_pointer", problem.key, "g j d", None)
        source.define_pointer("value_pointer", problem.value, "g j c", None)
        source.define_value("score", problem.score, "g i j", along="j")
        source.define_finish("g i c", along="c")
        constants = running_softmax.constants(problem) | {
            "OPERAND_BYTES": 2,
            "OPERANDS_ARE_BF16": int(problem.narrow_type == DType.bf16),
        }
        groups = extent(batch) * ceil_div(row.size, config // 2)
        before = auxiliary_plans(copies, device)
        files = ["nvidia/ptx.h", running_softmax.HEADER, "nvidia/attention.cl"]
        return before + source.plan(
            files,
            constants,
            groups,
            config,
            None,
            _registers(problem),
            [Need.tensor_cores],
            _groups_per_unit(problem, config, device),
        )


def _in_mma_layout(problem: Attention) -> tuple[list[Map], Attention]:
    """The copies that put the query, key and value in 16-bit MMA layout, and the problem that reads them."""
    batch, row, token, depth, column = problem.axes
    copies, dtype = [], problem.narrow_type
    assert dtype
    for name, axes in {"query": (row, depth), "key": (token, depth), "value": (token, column)}.items():
        if not has_mma_layout(operand := getattr(problem, name), axes[1:], dtype):
            own = (axis for axis in batch if axis in operand.axes or axis.size == 1)
            copy, operand = rewrites.packed(f"packed_{name}", operand, (*own, *axes), dtype)
            copies.append(copy)
            problem = replace(problem, **{name: operand})  # type: ignore[arg-type]
    return copies, problem


def _local_bytes(problem: Attention, group_size: int) -> int:
    depth, columns = (ceil_div(axis.size, 64) * 128 for axis in problem.axes[3:])
    return group_size // 2 * depth + 2 * _BLOCK * (depth + columns)


def _registers(problem: Attention) -> int:
    return 96 + problem.axes[4].size // 2


def _groups_per_unit(problem: Attention, group_size: int, device: DeviceDescription) -> int:
    return device.resident_groups(group_size, _registers(problem), _local_bytes(problem, group_size))
