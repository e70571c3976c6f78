"""The sorting candidates: a stable merge sort that can keep only the top k, and two ways to group by key."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import (
    auxiliary_costs,
    auxiliary_plan,
    auxiliary_plans,
)
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.codegen.opencl_c import C_TYPES, c_type
from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.indexing import ceil_div
from cldnn.kernel_selector.ir.opaque import GroupByKey, Sort
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, maximum, minimum, typical

_FIRST_STAGE = "generic/sorting.h", "generic/sort_blocks.cl"
_LATER_STAGE = "generic/sorting.h", "generic/merge_runs.cl"
_GPU_GROUP_SIZE = 64
_MOST_PRIVATE_ENTRIES = 32
_LEAST_BY_RADIX = 128
_SCAN_INSTRUCTIONS, _MERGE_INSTRUCTIONS = 8, 24
"""For each value that is looked at, and for each step of a merge or a binary search."""
_GPU_ACCESS_INSTRUCTIONS = 30
"""What a GPU could have done while one work item waits for memory."""


@dataclass(frozen=True)
class MergeSortConfig:
    block: int
    """The values that one work item sorts into a first run."""
    share: int
    """The entries that one work item writes in a merge."""


class _Stage(NamedTuple):
    """The output of one launch: the number of sorted runs over all rows, and the length of each."""

    runs: int
    length: int
    block: int
    """The values behind each run."""


class MergeSort(Modelled[Sort, MergeSortConfig]):
    """Sorts blocks of each row, and then merges the sorted runs in pairs, with one launch for each level."""

    engines = KERNEL_ENGINES

    def configs(self, problem: Sort, device: DeviceDescription) -> Iterator[MergeSortConfig]:
        length, k = typical(problem.inputs[0].shape[-1]), typical(problem.output.shape[-1])
        if device.is_cpu:
            parts = (2**power for power in range(device.compute_units.bit_length()))
            yield from (MergeSortConfig(ceil_div(length, count), ceil_div(k, count)) for count in parts)
        else:
            yield from dict.fromkeys(MergeSortConfig(min(block, length), 4) for block in (16, 64, 256))

    def launch_costs(
        self, problem: Sort, config: MergeSortConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        for copy in rewrites.plain(*problem.inputs)[0]:
            yield from auxiliary_costs(copy, device)
        first, *later = (_Stage(*map(typical, stage)) for stage in _stages(problem, config))
        capacity = min(config.block, 2 * first.length)
        # In random order, each sort comes twice as late as the last.
        passes = min(capacity, _LEAST_BY_RADIX // 8 if device.is_cpu else capacity).bit_length()
        merging = capacity * passes * (config.block // capacity).bit_length()
        work = _SCAN_INSTRUCTIONS * config.block + _MERGE_INSTRUCTIONS * merging
        yield _launch_cost(first.runs, work, problem.inputs[0].nbytes, device)
        for stage in later:
            work = _MERGE_INSTRUCTIONS * (min(config.share, stage.length) + stage.length.bit_length())
            items = stage.runs * ceil_div(stage.length, config.share)
            yield _launch_cost(items, work, 16 * stage.runs * stage.length, device)

    def plan(self, problem: Sort, config: MergeSortConfig, device: DeviceDescription) -> Plan:
        copies, values = rewrites.plain(*problem.inputs)
        key = DType.i64 if values.dtype == DType.i64 else DType.i32
        first, *later = stages = _stages(problem, config)
        rows, length = math.prod(values.shape[:-1]), values.shape[-1]
        if is_symbolic(length, first.length, *(stage.length for stage in later)):
            entries = rows * 2 ** len(later) * first.length
        else:
            entries = maximum(*(stage.runs * stage.length for stage in stages))
        turns = [Tensor.dense(f"runs_{number % 2}", key, (entries, 2)) for number in range(len(later))]
        results = [*turns, problem.output]
        shared = {"KEY": C_TYPES[key], "LENGTH": length, "BLOCK": first.block}

        capacity = minimum(first.block, 2 * first.length)
        if is_symbolic(capacity) and always_at_most(capacity, _MOST_PRIVATE_ENTRIES):
            capacity = next(n for n in range(1, _MOST_PRIVATE_ENTRIES + 1) if always_at_most(capacity, n))
        is_long = is_symbolic(capacity) or capacity > _MOST_PRIVATE_ENTRIES
        scratch = (
            {"scratch": Tensor.dense("collected", key, (first.runs, 2 * capacity, 2))} if is_long else {}
        )
        constants = shared | {
            "RUN_SPACE": "__global" if is_long else "__private",
            "WRITES_POSITIONS": not later,
            "VALUE": c_type(values),
            "IS_REAL": int(values.dtype == DType.f32),
            "LARGEST": int(problem.largest),
            "KEPT": first.length,
            "CAPACITY": capacity,
            "ITEMS": first.runs,
            "HAS_SCRATCH": is_long,
            "LEAST_BY_RADIX": _LEAST_BY_RADIX if device.is_cpu else capacity + 1,
        }
        if problem.threshold is not None:
            constants["THRESHOLD"] = float(problem.threshold)
        plan = auxiliary_plans(copies, device)
        items = first.runs * minimum(first.length, 1)
        tensors = {"values": values, "runs": results[0], **scratch}
        plan += _launch(_FIRST_STAGE, constants, tensors, ["runs", *scratch], items, device)

        for number, stage in enumerate(later):
            numbering = rewrites.filled(f"stage_{number}", DType.i32, number)
            constants = shared | {
                "RUN_SPACE": "__global",
                "WRITES_POSITIONS": number == len(later) - 1,
                "ROWS": later[-1].runs,
                "K": later[-1].length,
                "SHARE": config.share,
            }
            tensors = {"runs": results[number], "merged": results[number + 1], "stage": numbering.tensors[0]}
            items = stage.runs * ceil_div(stage.length, config.share)
            plan += auxiliary_plan(numbering, device)
            plan += _launch(_LATER_STAGE, constants, tensors, ["merged"], items, device)
        return plan


class CountingSort(Modelled[GroupByKey, None]):
    """A counting sort. It takes linear time, but runs on a single work item."""

    def configs(self, problem: GroupByKey, device: DeviceDescription) -> Iterator[None]:
        yield None

    def launch_costs(
        self, problem: GroupByKey, config: None, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        each = _SCAN_INSTRUCTIONS if device.is_cpu else _GPU_ACCESS_INSTRUCTIONS
        yield _launch_cost(
            1, each * typical(2 * problem.keys + problem.segments), problem.output.nbytes, device
        )

    def plan(self, problem: GroupByKey, config: None, device: DeviceDescription) -> Plan:
        tensors = {"keys": problem.inputs[0], "output": problem.output}
        return _launch(["generic/counting_sort.cl"], _sizes(problem), tensors, ["output"], 1, device)


_BY_MERGING = MergeSort("merging", Sort)


class GroupBySorting(Modelled[GroupByKey, MergeSortConfig]):
    """Sorts the keys, and then finds where each segment starts by binary search."""

    engines = KERNEL_ENGINES

    def configs(self, problem: GroupByKey, device: DeviceDescription) -> Iterator[MergeSortConfig]:
        return _BY_MERGING.configs(_as_sort(problem), device)

    def launch_costs(
        self, problem: GroupByKey, config: MergeSortConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        yield from _BY_MERGING.launch_costs(_as_sort(problem), config, device)
        searching = _MERGE_INSTRUCTIONS * typical(problem.keys).bit_length()
        yield _launch_cost(problem.output.shape[0], searching, problem.output.nbytes, device)

    def plan(self, problem: GroupByKey, config: MergeSortConfig, device: DeviceDescription) -> Plan:
        sort = _as_sort(problem)
        tensors = {"keys": problem.inputs[0], "order": sort.output, "output": problem.output}
        searching = _launch(
            ["generic/segment_starts.cl"],
            _sizes(problem),
            tensors,
            ["output"],
            problem.output.shape[0],
            device,
        )
        return _BY_MERGING.plan(sort, config, device) + searching


def _stages(problem: Sort, config: MergeSortConfig) -> list[_Stage]:
    *rows, length = problem.inputs[0].shape
    merges = (ceil_div(typical(length), config.block) - 1).bit_length()
    # The number of launches is fixed, so it is the blocks that grow with a symbolic length.
    first = maximum(ceil_div(length, 2**merges), 1) if is_symbolic(length) else config.block
    blocks, k = (first * 2**level for level in range(merges + 1)), problem.output.shape[-1]
    return [_Stage(math.prod(rows) * ceil_div(length, block), minimum(block, k), block) for block in blocks]


def _as_sort(problem: GroupByKey) -> Sort:
    return Sort(
        inputs=problem.inputs, output=Tensor.dense("order", DType.i32, (problem.keys,)), largest=False
    )


def _sizes(problem: GroupByKey) -> dict[str, int]:
    return {"COUNT": problem.keys, "SEGMENTS": problem.segments}


def _launch_cost(items: int, instructions: int, nbytes: int, device: DeviceDescription) -> LaunchCost:
    return counting.independent_items(
        "sorting", device, items, CostFeatures(steps=instructions), 1, CostFeatures(bytes=typical(nbytes))
    )


def _launch(
    files: Sequence[str],
    constants: Mapping[str, object],
    tensors: Mapping[str, Tensor],
    written: Sequence[str],
    items: int,
    device: DeviceDescription,
) -> Plan:
    """One launch of the joined `files`. The grid is rounded up, so work items past `items` must return."""
    group_size = 1 if device.is_cpu or items == 1 else min(_GPU_GROUP_SIZE, device.max_work_group)
    dialect = dialect_for(device)
    kernel = dialect.whole_kernel(files, constants, tensors, written, group_size)
    return Plan((dialect.launch(kernel, tensors.values(), ceil_div(items, group_size), group_size),))
