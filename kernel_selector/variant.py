"""A variant is a candidate with one config, applied to one problem on one device."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Contraction, Problem
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.memo import memoised
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import at_least, estimating


class Alternative(NamedTuple):
    """The kernel and config for a product's runs from `start` rows on, up to the next alternative's."""

    start: int
    candidate: Candidate[Any, Any]
    config: Any


@dataclass(frozen=True)
class Variant:
    """Its `str` is the name that tuning files store."""

    problem: Problem
    candidate: Candidate[Any, Any]
    config: Any
    device: DeviceDescription
    alternatives: tuple[Alternative, ...] = ()
    """If there are any, they run in its place: see `dispatch.py`."""

    def __str__(self) -> str:
        return f"{self.candidate.name}: {self.config}"

    @property
    def estimate(self) -> float:
        return self.candidate.estimate(self.problem, self.config, self.device)

    @cached_property
    def plan(self) -> Plan:
        return _plan(self)

    @cached_property
    def code(self) -> str:
        """A digest of the kernels and their grids. A measurement is valid while it stays the same."""
        return code_digest(
            [(launch.kernel.source, launch.groups, launch.group_size) for launch in self.plan.launches]
        )

    @cached_property
    def variations(self) -> list["Variant"]:
        with estimating():
            configs = list(self.candidate.variations(self.problem, self.config, self.device))
        return [Variant(self.problem, self.candidate, config, self.device) for config in configs]


@memoised
def _plan(variant: Variant) -> Plan:
    plan = (
        _joined_plan(variant)
        if variant.alternatives
        else variant.candidate.plan(variant.problem, variant.config, variant.device)
    )
    if not variant.device.avoids_ptx:
        return plan
    launches = (
        replace(launch, kernel=replace(launch.kernel, needs=launch.kernel.needs | {Need.no_ptx}))
        for launch in plan.launches
    )
    return replace(plan, launches=tuple(launches))


def _joined_plan(variant: Variant) -> Plan:
    assert isinstance(variant.problem, Contraction)
    rows, conditions = variant.problem.sizes[1], defaultdict[tuple[Candidate[Any, Any], Any], int](int)
    has_begun = [*(at_least(rows, alternative.start) for alternative in variant.alternatives), 0]
    for number, (_, candidate, config) in enumerate(variant.alternatives):
        conditions[candidate, config] += has_begun[number] - has_begun[number + 1]
    joined = Plan()
    for (candidate, config), condition in conditions.items():
        plan = candidate.plan(variant.problem, config, variant.device)
        joined += replace(
            plan, launches=tuple(replace(launch, condition=condition) for launch in plan.launches)
        )
    return joined


def digest(value: object, digits: int = 16) -> str:
    return sha256(repr(value).encode()).hexdigest()[:digits]


def code_digest(value: object) -> str:
    """The digest that a trial stores. Its length tells it from the first release's: see `Trial`."""
    return digest(value, 20)
