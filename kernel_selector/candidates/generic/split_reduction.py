"""A two-stage reduction, which splits a long fold with few outputs so that it fills the device."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.group_fold import GroupFold
from cldnn.kernel_selector.candidates.generic.loop_nest import LoopNest, VectorLoopNest
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Reduction
from cldnn.kernel_selector.memo import memoised
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites

_LEAST_STEPS = 16
_STAGE_KERNELS: tuple[Modelled[Any, Any], ...] = (
    VectorLoopNest("stage", Reduction),
    GroupFold("stage", Reduction),
)
_GENERAL = LoopNest("stage", Reduction)
"""For a single result, on a device with no local memory to spare."""


class SplitReduction(Modelled[Reduction, int]):
    """The config is the number of splits. A second launch combines their partial results."""

    engines = KERNEL_ENGINES

    def validate(self, problem: Reduction, device: DeviceDescription) -> str | None:
        if len(problem.folds) > 1 or problem.stores_every_step:
            return "it takes a single fold whose result is stored once"
        if not any(self.configs(problem, device)):
            return f"{extent(problem.folded)} values do not divide into parts of {_LEAST_STEPS} or more"
        return None

    def configs(self, problem: Reduction, device: DeviceDescription) -> Iterator[int]:
        return islice(rewrites.split_counts(problem.folded, _LEAST_STEPS), 1, None, 2)

    def launch_costs(
        self, problem: Reduction, config: int, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        for stage in _stages(problem, config):
            kernel, parameters = _best(stage, device)
            yield from kernel.launch_costs(stage, parameters, device)

    def plan(self, problem: Reduction, config: int, device: DeviceDescription) -> Plan:
        plan = Plan()
        for stage in _stages(problem, config):
            kernel, parameters = _best(stage, device)
            plan += kernel.plan(stage, parameters, device)
        return plan


def _stages(problem: Reduction, splits: int) -> tuple[Reduction, Reduction]:
    return rewrites.split(problem, splits, problem.leading.address.slowest_first(problem.kept))


@memoised
def _best(stage: Reduction, device: DeviceDescription) -> tuple[Modelled[Any, Any], Any]:
    usable = [kernel for kernel in _STAGE_KERNELS if kernel.validate(stage, device) is None] or [_GENERAL]
    (_, config), kernel = min(((k.fastest(stage, device), k) for k in usable), key=lambda found: found[0][0])
    return kernel, config
