"""The candidates for fused attention with an online softmax, on NVIDIA's tensor cores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from cldnn.kernel_selector.candidate import Config, Modelled
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_costs, auxiliary_plans
from cldnn.kernel_selector.candidates.nvidia import hopper
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription, TensorCores
from cldnn.kernel_selector.ir.indexing import ceil_div, extent
from cldnn.kernel_selector.ir.problems import Attention, Map
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.kernel_selector.transforms.masking import score_within_band
from cldnn.kernel_selector.transforms.mma_operands import has_mma_layout
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import is_symbolic, minimum, typical

_HEADERS = "nvidia/ptx.h", running_softmax.HEADER
_WIDTH, _BLOCK, _SPARE_REGISTERS = 4, 64, 32
_CLOCKS_PER_SCORING = 48
"""For each instruction of the score: a work item has 16 pairs of a block, and each waits about 3 clocks."""
_GROUP_SIZES = 64, 128, 160, 224, 256


def takes_head_size(size: int) -> bool:
    return size % 16 == 0 and running_softmax.takes_head_size(size)


class _OnTensorCores(Modelled[Attention, Config]):
    needs = TensorCores.warp

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        *_, depth, column = problem.axes
        if device.tensor_cores < self.needs:
            return f"it needs {self.needs.hardware}"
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


class WarpAttention(_OnTensorCores[int]):
    """Runs `attention.cl`. The config is the work-group size, and each warp takes 16 queries."""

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
        before, source, constants = _prepared(problem, device)
        batch, row, *_ = problem.axes
        return before + source.plan(
            [*_HEADERS, "nvidia/attention.cl"],
            constants | {"BLOCK": _BLOCK, "GROUP_QUERIES": config // 2, "COPIERS": config},
            extent(batch) * ceil_div(row.size, config // 2),
            config,
            None,
            _registers(problem),
            [Need.tensor_cores],
            _groups_per_unit(problem, config, device),
        )


@dataclass(frozen=True)
class Pipeline:
    """The warpgroups that take 64 queries each, the tokens of a block, and the stages of the two rings."""

    consumers: int
    block: int
    query_stages: int
    stages: int

    def __str__(self) -> str:
        stages = f"{self.query_stages} and {self.stages} stages"
        return f"{64 * self.consumers} queries by {self.block} tokens, {stages}"

    def registers(self, problem: Attention) -> int:
        """Of a consumer: its products, its weights and its sums."""
        return self.block * 3 // 4 + problem.axes[4].size // 2 + _SPARE_REGISTERS


class WarpgroupAttention(_OnTensorCores[Pipeline]):
    """Runs `persistent_attention.cl`, on Hopper."""

    needs = TensorCores.warpgroup

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[Pipeline]:
        _, _, token, depth, column = problem.axes
        tokens = typical(token.size)
        # These divide the tokens evenly, so that the last block is nearly full.
        even = (16 * ceil_div(tokens, 16 * ceil_div(tokens, most)) for most in (96, 128, 208))
        blocks = sorted({64, 128, *(block for block in even if not is_symbolic(token.size))})
        for consumers, block in product((2, 3), blocks):
            queries = _bytes(64 * consumers, depth.size)
            stage, room = (
                _bytes(block, max(depth.size, column.size)),
                device.usable_tensor_memory - hopper.BARRIER_BYTES,
            )
            query_stages = 2 if 2 * queries + 4 * stage <= room else 1
            pipeline = Pipeline(
                consumers, block, query_stages, min(8, (room - query_stages * queries) // stage)
            )
            if (
                pipeline.stages >= 4
                and pipeline.registers(problem) <= hopper.most_registers(consumers)
                and 128 * (consumers + 1) <= device.max_work_group
            ):
                yield pipeline

    def launch_costs(
        self, problem: Attention, config: Pipeline, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        batch, row, token, depth, column = problem.axes
        for copy in _in_mma_layout(problem)[0]:
            yield from auxiliary_costs(copy, device)
        queries = 64 * config.consumers
        strips = ceil_div(extent(batch) * ceil_div(row.size, queries), device.compute_units)
        blocks = math.ceil(running_softmax.visited_tokens(problem, queries) / config.block)
        pairs = strips * blocks * queries * config.block
        scoring = counting.instructions(
            problem.score_elements, [score_within_band(problem)], (token,), _WIDTH
        ).total
        yield cost_model.launch(
            self.name,
            device,
            CostFeatures(products=pairs * (depth.size + column.size) / 2048),
            CostFeatures(weighing=pairs / 16, scoring=pairs * scoring / _WIDTH / 128),
            moved=CostFeatures(bytes=running_softmax.moved_bytes(problem)),
            waits=CostFeatures(start=3000, strips=strips * (1000 + 8 * (config.block + column.size))),
        )

    def plan(self, problem: Attention, config: Pipeline, device: DeviceDescription) -> Plan:
        before, source, constants = _prepared(problem, device)
        batch, row, _, _, column = problem.axes
        dtype, queries = problem.narrow_type, 64 * config.consumers
        assert dtype
        groups = minimum(extent(batch) * ceil_div(row.size, queries), device.compute_units)
        constants |= {
            "BLOCK": config.block,
            "GROUP_QUERIES": queries,
            "COPIERS": 128,
            "GROUPS": device.compute_units,
            "MATRICES": extent(batch),
            "CONSUMERS": config.consumers,
            "QUERY_STAGES": config.query_stages,
            "STAGES": config.stages,
            **hopper.registers_by_role(config.consumers, config.registers(problem) + 16),
            **hopper.wgmma("MULTIPLY_KEYS", dtype, config.block, True, True),
            **hopper.wgmma("MULTIPLY_VALUES", dtype, column.size, None, False),
        }
        files, group_size = [*_HEADERS, "nvidia/persistent_attention.cl"], 128 * (config.consumers + 1)
        return before + source.plan(
            files, constants, groups, group_size, needs=hopper.NEEDS, groups_per_unit=1
        )


def _prepared(problem: Attention, device: DeviceDescription) -> tuple[Plan, KernelSource, dict[str, object]]:
    """The copies that come first, and the functions and constants that `tensor_attention.h` expects."""
    copies, problem = _in_mma_layout(problem)
    batch, row, token, depth, column = problem.axes
    variables = {"g": batch, "i": (row,), "j": (token,), "d": (depth,), "c": (column,)}
    source = running_softmax.AttentionSource(problem, variables, _WIDTH)
    source.define_pointer("query_pointer", problem.query, "g i d", None)
    source.define_pointer("key_pointer", problem.key, "g j d", None)
    source.define_pointer("value_pointer", problem.value, "g j c", None)
    source.define_value("score", problem.score, "g i j", along="j")
    source.define_value("score_within_band", score_within_band(problem), "g i j", along="j")
    source.define_finish("g i c", along="c", reports_later=True)
    operands = {"OPERAND_BYTES": 2, "OPERANDS_ARE_BF16": int(problem.narrow_type == DType.bf16)}
    return auxiliary_plans(copies, device), source, running_softmax.constants(problem) | operands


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


def _bytes(rows: int, size: int) -> int:
    return rows * ceil_div(size, 64) * 128


def _local_bytes(problem: Attention, group_size: int) -> int:
    depth, columns = (axis.size for axis in problem.axes[3:])
    return _bytes(group_size // 2, depth) + 2 * (_bytes(_BLOCK, depth) + _bytes(_BLOCK, columns))


def _registers(problem: Attention) -> int:
    return 96 + problem.axes[4].size // 2


def _groups_per_unit(problem: Attention, group_size: int, device: DeviceDescription) -> int:
    return device.resident_groups(group_size, _registers(problem), _local_bytes(problem, group_size))
