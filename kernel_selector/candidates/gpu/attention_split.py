"""The candidate for `gpu/attention_split.cl`: attention of few queries, with the keys split among groups."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_costs, auxiliary_plan
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Attention, Fold, Folded, Reduction, Store
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import typical
from cldnn.primitives.expr.expression import call, select

_MOST_QUERIES = 4
"""Each reads the keys and values for itself."""
_MEMORY_CLOCKS, _EXP_INSTRUCTIONS = 800, 12
_RESIDENT_ITEMS_PER_LANE = 4
_PASSES = 8
"""The tokens that a work item loads at once."""


@dataclass(frozen=True)
class KeySplit:
    """A work group of `size` items takes `heads` heads, and one of `splits` shares of the tokens."""

    size: int
    heads: int
    splits: int


class SplitAttention(Modelled[Attention, KeySplit]):
    """Flash decoding. With several splits, a second launch merges their results."""

    engines = KERNEL_ENGINES

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        if reason := running_softmax.refusal(problem):
            return reason
        if typical(problem.axes[1].size) > _MOST_QUERIES:
            return f"it is for up to {_MOST_QUERIES} queries"
        is_possible = any(self.configs(problem, device))
        return None if is_possible else "it needs larger work groups, or more local memory"

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[KeySplit]:
        _, _, token, depth, _ = problem.axes
        sharing, width = extent(running_softmax.sharing_heads(problem)), _width(device)
        for size, heads, splits in product((32, 64, 128, 256), (1, 2, 3, 4), (1, 4, 16, 64)):
            stride = size // _vectors(problem, device)
            words = heads * (depth.size + 2 * width + size * max(width + 1, _PASSES) + (_PASSES + 2) * stride)
            fits = stride and size <= device.max_work_group and 4 * words <= device.usable_local_memory
            if fits and sharing % heads == 0 and (splits == 1 or size * splits <= 2 * typical(token.size)):
                yield KeySplit(size, heads, splits)

    def launch_costs(
        self, problem: Attention, config: KeySplit, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        vectors, width = _vectors(problem, device), _width(device)
        block = _PASSES * (config.size // vectors)
        blocks = math.ceil(running_softmax.visited_tokens(problem, 1) / (config.splits * block))
        each = CostFeatures(
            products=config.heads * 2.5 * width, loads=3 * width, softmax=config.heads * _EXP_INSTRUCTIONS
        ) * (blocks * _PASSES)
        per_unit = ceil_div(typical(_groups(problem, config)), device.compute_units)
        waves = ceil_div(per_unit * config.size, _RESIDENT_ITEMS_PER_LANE * device.lanes)
        waiting = CostFeatures(
            own_work=2 * each.total,
            fetching=_MEMORY_CLOCKS * (1.5 * blocks + 1),
            merging=2 * config.size // vectors * (width + 4),
        )
        # A CPU runs a group's items one by one.
        busy = each * (per_unit * config.size / (1 if device.is_cpu else device.lanes))
        moved = CostFeatures(bytes=running_softmax.moved_bytes(problem))
        yield cost_model.launch("attention_split", device, busy, waiting * waves, moved=moved)
        if config.splits > 1:
            yield from auxiliary_costs(_merging(problem, Axis("split", config.splits)), device)

    def plan(self, problem: Attention, config: KeySplit, device: DeviceDescription) -> Plan:
        split, merging = Axis("split", config.splits), Plan()
        variables = running_softmax.step_variables(problem) | {"s": (split,)}
        if config.splits > 1:
            merging = auxiliary_plan(_merging(problem, split), device)
            stores = (Store(partial, Folded(at)) for at, partial in enumerate(_partials(problem, split)))
            problem = replace(problem, stores=tuple(stores))
        source = running_softmax.AttentionSource(problem, variables, _width(device), dialect_for(device))
        source.define_step_loads()
        source.define_value("score", problem.score, "g h i j c", along="c")
        source.define_finish("g h i s c", along="c")
        constants = running_softmax.step_constants(problem, config.heads) | {
            "SPLITS": config.splits,
            "PASSES": _PASSES,
        }
        files = running_softmax.HEADER, "gpu/attention_split.cl"
        return source.plan(files, constants, _groups(problem, config), config.size) + merging


def _width(device: DeviceDescription) -> int:
    return min(8, device.widest_vector)


def _vectors(problem: Attention, device: DeviceDescription) -> int:
    """The work items that share a token."""
    return ceil_div(max(axis.size for axis in problem.axes[3:]), _width(device))


def _groups(problem: Attention, config: KeySplit) -> int:
    batch, row, *_ = problem.axes
    return extent(batch) // config.heads * row.size * config.splits


def _partials(problem: Attention, split: Axis) -> list[Element]:
    """Each split's sums, and beside each of them its weight and its highest score."""
    batch, row, _, _, column = problem.axes
    axes = *batch, row, split, column
    shape = tuple(axis.size for axis in axes)
    return [Tensor.dense(f"split_{name}", DType.f32, shape)[axes] for name in ("sums", "weights", "highest")]


def _merging(problem: Attention, split: Axis) -> Reduction:
    sums, weights, highest = _partials(problem, split)
    fading = call("exp", highest - select(call("eq", Folded(0), -math.inf), 0.0, Folded(0)))
    weight, result = Folded(1), Folded(2) / Folded(1)
    if problem.zeroes_nan or problem.zeroes_masked:
        result = select(call("gt" if problem.zeroes_nan else "ne", weight, 0.0), result, 0.0)
    stores = tuple(
        Store(store.target, store.value.map_leaves(lambda leaf: result if isinstance(leaf, Folded) else leaf))
        for store in problem.stores
    )
    folds = Fold("max", highest), Fold("add", weights * fading), Fold("add", sums * fading)
    return Reduction(problem.kept, stores, (split,), folds)
