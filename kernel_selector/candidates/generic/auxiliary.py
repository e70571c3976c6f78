"""Auxiliary kernels: the packing copies and final sums that run before or after a candidate's main kernel."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from cldnn.kernel_selector.candidates.generic.loop_nest import LoopNest, LoopSchedule, VectorLoopNest
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Map, Problem
from cldnn.kernel_selector.plan import Plan


class _AnyWidth(VectorLoopNest):
    """A loop nest that may be scalar or vectorised."""

    def configs(self, problem: Problem, device: DeviceDescription) -> Iterator[LoopSchedule]:
        yield from LoopNest.configs(self, problem, device)
        yield from super().configs(problem, device)


_AUXILIARY = _AnyWidth("auxiliary", Problem)


def auxiliary_plan(problem: Problem, device: DeviceDescription) -> Plan:
    """Plans a problem as the fastest loop nest. A copy of a constant is packed on loading instead."""
    if isinstance(problem, Map) and problem.stores[0].target.tensor.constant:
        return Plan(packings=(problem,))
    return _AUXILIARY.plan(problem, _auxiliary_schedule(problem, device), device)


def auxiliary_plans(problems: Iterable[Problem], device: DeviceDescription) -> Plan:
    return sum((auxiliary_plan(problem, device) for problem in problems), Plan())


def auxiliary_costs(problem: Problem, device: DeviceDescription) -> Iterator[LaunchCost]:
    """The cost features of `auxiliary_plan`."""
    if not problem.stores[0].target.tensor.constant:
        yield from _AUXILIARY.launch_costs(problem, _auxiliary_schedule(problem, device), device)


@lru_cache(maxsize=64)
def _auxiliary_schedule(problem: Problem, device: DeviceDescription) -> LoopSchedule:
    return _AUXILIARY.fastest(problem, device)[1]
