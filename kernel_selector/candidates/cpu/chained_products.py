"""The candidate for `cpu/chained_products.cl`: the parts of attention in training, in vector registers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.cpu import attention
from cldnn.kernel_selector.candidates.generic import chained, running_softmax
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.indexing import ceil_div, extent
from cldnn.kernel_selector.ir.problems import ChainedProducts
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import is_symbolic, typical


@dataclass(frozen=True)
class Strip:
    """A work item takes `tiles` tiles of `vectors` vectors of queries."""

    vectors: int
    tiles: int


class RegisterChain(Modelled[ChainedProducts, Strip]):
    def validate(self, problem: ChainedProducts, device: DeviceDescription) -> str | None:
        return chained.refusal(problem) if device.is_cpu else "it needs a CPU's vector registers"

    def configs(self, problem: ChainedProducts, device: DeviceDescription) -> Iterator[Strip]:
        # One executable serves all lengths, and wide tiles would be half empty at many of them.
        widths = (2, 1) if is_symbolic(problem.axes[1].size) else (4, 2, 1)
        for vectors, tiles in product(widths, (8, 4, 2, 1)):
            if attention.fits(vectors, tiles, sum(problem.head_sizes), device):
                yield Strip(vectors, tiles)

    def launch_costs(
        self, problem: ChainedProducts, config: Strip, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        batch, row, *_ = problem.axes
        width, head = attention.lanes_of(device), sum(problem.head_sizes)
        queries = config.vectors * width
        strips = ceil_div(typical(row.size), config.tiles * queries)
        vectors = ceil_div(typical(row.size), queries) * config.vectors / strips
        pair = CostFeatures(
            products=head * (1 + 0.5 / config.vectors**2),
            scoring=chained.weighing_instructions(problem, width),
        )
        copying = sum(attention.loads(*operand, width) for operand in chained.token_operands(problem))
        each = (
            pair * (vectors * chained.visited_tokens(problem, queries))
            + CostFeatures(copies=2 * copying) * chained.visited_tokens(problem, config.tiles * queries)
            + CostFeatures(ends=head + copying) * (vectors * width)
        )
        clocks = each * (ceil_div(typical(extent(batch)) * strips, device.compute_units) / 2)
        moved = CostFeatures(bytes=running_softmax.moved_bytes(problem))
        yield cost_model.launch("attention_registers", device, clocks, moved=moved)

    def plan(self, problem: ChainedProducts, config: Strip, device: DeviceDescription) -> Plan:
        batch, row, *_ = problem.axes
        width = attention.lanes_of(device)
        constants = chained.constants(problem) | attention.tile_constants(config.vectors, config.tiles)
        items = extent(batch) * ceil_div(row.size, config.tiles * config.vectors * width)
        files = [*attention.TILE_HEADERS, "cpu/chained_products.cl"]
        return chained.source_of(problem, width).plan(files, constants, items, 1)
