"""The candidates for fused attention with an online softmax, on NVIDIA's tensor cores."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_costs, auxiliary_plans
from cldnn.kernel_selector.candidates.nvidia import hopper
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import ACCESS_BYTES, DeviceDescription, TensorCores
from cldnn.kernel_selector.ir.elements import Element, Position
from cldnn.kernel_selector.ir.indexing import Axes, Axis, ceil_div, extent, index_of
from cldnn.kernel_selector.ir.problems import Attention, Map, Store
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.kernel_selector.transforms.masking import score_within_band
from cldnn.kernel_selector.transforms.mma_operands import has_mma_layout
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import minimum
from cldnn.primitives.expr.expression import call, select

_HEADERS = "nvidia/ptx.h", running_softmax.HEADER
_WIDTH, _BLOCK = 4, 64
_CONSUMERS, _STRIP, _LEAST_STAGES = 2, 128, 4
_CLOCKS_PER_SCORING = 48
"""For each instruction of the score: a work item has 16 pairs of a block, and each waits about 3 clocks."""
_GROUP_SIZES = 64, 128, 160, 224, 256


class _OnTensorCores(Modelled[Attention, int]):
    needs = TensorCores.warp

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        if device.tensor_cores < self.needs:
            return f"it needs {self.needs.hardware}"
        if reason := running_softmax.refusal(problem):
            return reason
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

    def launch_costs(
        self, problem: Attention, config: int, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        for copy in _in_mma_layout(problem)[0]:
            yield from auxiliary_costs(copy, device)
        yield self._main_cost(problem, config, device)

    @abstractmethod
    def _main_cost(self, problem: Attention, config: int, device: DeviceDescription) -> LaunchCost: ...


class WarpAttention(_OnTensorCores):
    """Runs `attention.cl`. The config is the work-group size, and each warp takes 16 queries."""

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[int]:
        for size in _GROUP_SIZES:
            if size <= device.max_work_group and _local_bytes(problem, size) <= device.usable_tensor_memory:
                yield size

    def _main_cost(self, problem: Attention, config: int, device: DeviceDescription) -> LaunchCost:
        batch, row, token, depth, column = problem.axes
        per_unit = ceil_div(extent(batch) * ceil_div(row.size, config // 2), device.compute_units)
        scoring = counting.instructions(
            problem.score_elements, [score_within_band(problem)], (token,), 2
        ).total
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
        return cost_model.launch("attention", device, block * (per_unit * blocks), waiting, moved=moved)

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


class WarpgroupAttention(_OnTensorCores):
    """Runs `persistent_attention.cl`, on Hopper. The config is the number of tokens in a block."""

    needs = TensorCores.warpgroup

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[int]:
        for block in (64, 128) if device.max_work_group >= 128 * (_CONSUMERS + 1) else ():
            fits = _consumer_registers(problem, block) <= hopper.most_registers(_CONSUMERS)
            if fits and _stages(problem, block, device)[1] >= _LEAST_STAGES:
                yield block

    def _main_cost(self, problem: Attention, config: int, device: DeviceDescription) -> LaunchCost:
        batch, row, token, depth, column = problem.axes
        strips = ceil_div(extent(batch) * ceil_div(row.size, _STRIP), device.compute_units)
        blocks = strips * math.ceil(running_softmax.visited_tokens(problem, _STRIP) / config)
        score, pairs = score_within_band(problem), blocks * _STRIP * config
        scoring = counting.instructions(problem.score_elements, [score], (token,), _WIDTH).total / _WIDTH
        return cost_model.launch(
            self.name,
            device,
            CostFeatures(products=pairs * (depth.size + column.size) / 2048),
            CostFeatures(weighing=pairs / 16, scoring=pairs * scoring / 128),
            moved=CostFeatures(bytes=running_softmax.moved_bytes(problem)),
            waits=CostFeatures(start=3000, strips=1500 * strips, blocks=500 * blocks),
        )

    def plan(self, problem: Attention, config: int, device: DeviceDescription) -> Plan:
        before, source, constants = _prepared(problem, device)
        batch, row, _, _, column = problem.axes
        dtype, (query_stages, stages) = problem.narrow_type, _stages(problem, config, device)
        assert dtype
        constants |= {
            "BLOCK": config,
            "GROUP_QUERIES": _STRIP,
            "COPIERS": 128,
            "GROUPS": device.compute_units,
            "MATRICES": extent(batch),
            "QUERY_STAGES": query_stages,
            "STAGES": stages,
            **hopper.registers_by_role(_CONSUMERS, _consumer_registers(problem, config)),
            **hopper.wgmma("MULTIPLY_KEYS", dtype, config, True, True),
            **hopper.wgmma("MULTIPLY_VALUES", dtype, _padded(column.size), None, False),
        }
        return before + source.plan(
            [*_HEADERS, "nvidia/persistent_attention.cl"],
            constants,
            minimum(extent(batch) * ceil_div(row.size, _STRIP), device.compute_units),
            128 * (_CONSUMERS + 1),
            needs=hopper.NEEDS,
            groups_per_unit=1,
        )


def _stages(problem: Attention, block: int, device: DeviceDescription) -> tuple[int, int]:
    """Of the queries, and of the blocks of keys or values."""
    depth, columns = (axis.size for axis in problem.axes[3:])
    queries, stage = _bytes(_STRIP, depth), _bytes(block, max(depth, columns))
    room = device.usable_tensor_memory - hopper.BARRIER_BYTES
    query_stages = 2 if 2 * queries + _LEAST_STAGES * stage <= room else 1
    return query_stages, min(2 * _LEAST_STAGES, (room - query_stages * queries) // stage)


def _consumer_registers(problem: Attention, block: int) -> int:
    """For its products, its weights and its sums, and the rest."""
    return block // 2 + block // 4 + _padded(problem.axes[4].size) // 2 + 48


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
            copy, operand = _in_whole_chunks(f"packed_{name}", operand, (*own, *axes), dtype)
            copies.append(copy)
            problem = replace(problem, **{name: operand})  # type: ignore[arg-type]
    return copies, problem


def _in_whole_chunks(name: str, operand: Element, axes: Axes, dtype: DType) -> tuple[Map, Element]:
    """A copy whose last axis is padded with zeros. Beyond a head's end, the source may hold the next head."""
    *others, last = axes
    longer = Axis(last.name, last.size + -last.size % (ACCESS_BYTES // dtype.itemsize))
    if longer == last:
        return rewrites.packed(name, operand, axes, dtype)
    source = operand.at({last: longer})
    copy, packed = rewrites.packed(name, source, (*others, longer), dtype)
    value = select(call("lt", Position(index_of(longer)), last.size), source, 0)
    return Map(copy.kept, (Store(packed, value),)), packed.at({longer: last})


def _padded(size: int) -> int:
    return size + -size % 16


def _bytes(rows: int, size: int) -> int:
    return rows * ceil_div(size, 64) * 128


def _local_bytes(problem: Attention, group_size: int) -> int:
    depth, columns = (axis.size for axis in problem.axes[3:])
    return _bytes(group_size // 2, depth) + 2 * (_bytes(_BLOCK, depth) + _bytes(_BLOCK, columns))


def _registers(problem: Attention) -> int:
    return 96 + _padded(problem.axes[4].size) // 2


def _groups_per_unit(problem: Attention, group_size: int, device: DeviceDescription) -> int:
    return device.resident_groups(group_size, _registers(problem), _local_bytes(problem, group_size))
