"""The candidate for `gpu/chained_products.cl`: the parts of attention in training, through local memory."""

from collections.abc import Iterator

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import chained
from cldnn.kernel_selector.candidates.gpu import attention
from cldnn.kernel_selector.candidates.gpu.attention import AttentionGroup
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.problems import ChainedProducts
from cldnn.kernel_selector.plan import Plan


class LocalChain(Modelled[ChainedProducts, AttentionGroup]):
    """It needs no extension."""

    engines = KERNEL_ENGINES

    def validate(self, problem: ChainedProducts, device: DeviceDescription) -> str | None:
        return chained.refusal(problem) or (
            None if any(self.configs(problem, device)) else attention.TOO_SMALL
        )

    def configs(self, problem: ChainedProducts, device: DeviceDescription) -> Iterator[AttentionGroup]:
        *depths, columns = problem.head_sizes
        return attention.groups_for(depths, columns, device)

    def launch_costs(
        self, problem: ChainedProducts, config: AttentionGroup, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        *depths, columns = problem.head_sizes
        weighing = chained.weighing_instructions(problem, attention.WIDTH)
        tokens = chained.visited_tokens(problem, config.queries)
        operands = chained.token_operands(problem)
        yield attention.group_cost(problem, config, device, depths, columns, operands, weighing, tokens)

    def plan(self, problem: ChainedProducts, config: AttentionGroup, device: DeviceDescription) -> Plan:
        source = chained.source_of(problem, attention.WIDTH, dialect_for(device))
        return config.plan(problem, source, "gpu/chained_products.cl", chained.constants(problem))
