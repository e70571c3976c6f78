"""The copies and final sums that run beside a candidate's own kernel."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from cldnn.kernel_selector.candidates.generic.loop_nest import General, Vectorised, Walk
from cldnn.kernel_selector.cost.cost_model import Demand
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Map, Problem
from cldnn.kernel_selector.plan import Plan


class _AnyWidth(Vectorised):
    def configs(self, problem: Problem, device: DeviceDescription) -> Iterator[Walk]:
        yield from General.configs(self, problem, device)
        yield from super().configs(problem, device)


_SIDE = _AnyWidth("side", Problem)


def side_plan(problem: Problem, device: DeviceDescription) -> Plan:
    """A copy of a constant needs no launch."""
    if isinstance(problem, Map) and problem.stores[0].target.tensor.constant:
        return Plan(packings=(problem,))
    return _SIDE.plan(problem, _side_walk(problem, device), device)


def side_plans(problems: Iterable[Problem], device: DeviceDescription) -> Plan:
    return sum((side_plan(problem, device) for problem in problems), Plan())


def side_demands(problem: Problem, device: DeviceDescription) -> Iterator[Demand]:
    if not problem.stores[0].target.tensor.constant:
        yield from _SIDE.demands(problem, _side_walk(problem, device), device)


@lru_cache(maxsize=64)
def _side_walk(problem: Problem, device: DeviceDescription) -> Walk:
    return _SIDE.fastest(problem, device)[1]
