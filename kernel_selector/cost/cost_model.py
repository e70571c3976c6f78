"""The cost model. A kernel counts what it asks of a device, and fitted weights turn the counts into time."""

import json
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from typing import NamedTuple

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.scopes import narrowest_first


class CostFeatures(dict[str, float]):
    """Amounts by name, which add and scale as one."""

    def __add__(self, other: "CostFeatures") -> "CostFeatures":
        return CostFeatures({**self, **{name: self.get(name, 0) + amount for name, amount in other.items()}})

    def __mul__(self, factor: float) -> "CostFeatures":
        return CostFeatures({name: amount * factor for name, amount in self.items()})

    def named(self, prefix: str) -> "CostFeatures":
        return CostFeatures({f"{prefix} {name}": amount for name, amount in self.items()})

    @property
    def total(self) -> float:
        return sum(self.values())


class LaunchCost(NamedTuple):
    """One launch, in the seconds that each of its terms would take on an ideal device."""

    kernel: str
    """Whose weights apply."""
    overlapping: tuple[CostFeatures, ...]
    """The load on each part of the device. Those work side by side, though never perfectly."""
    serial: CostFeatures

    def seconds(self, device: DeviceDescription) -> float:
        own = weights(device).get(self.kernel, {})
        serial, *loads = (
            sum(own.get(name, 1) * amount for name, amount in features.items())
            for features in (self.serial, *self.overlapping)
        )
        return serial + math.hypot(*loads)


@cache
def weights(device: DeviceDescription) -> Mapping[str, Mapping[str, float]]:
    """For each kernel and term, how far reality is from the ideal. `benchmarks/fit_costs.py` finds them."""
    sections = json.loads(resources.files(__package__).joinpath("weights.json").read_bytes())
    return dict(ChainMap(*narrowest_first(((s["for"], s["weights"]) for s in sections), device)))


def seconds(launch_costs: Iterable[LaunchCost], device: DeviceDescription) -> float:
    return sum(cost.seconds(device) for cost in launch_costs)


def launch(
    kernel: str,
    device: DeviceDescription,
    *clocks: CostFeatures,
    moved: CostFeatures,
    waits: CostFeatures | None = None,
) -> LaunchCost:
    """Each of `clocks` keeps one part of a unit busy, `moved` are bytes, and `waits` overlap with nothing."""
    loads = (*(part * (1 / device.clock_hz) for part in clocks), moved * (1 / device.bandwidth))
    serial = CostFeatures(launch=device.launch_seconds) + (waits or CostFeatures()) * (1 / device.clock_hz)
    return LaunchCost(kernel, loads, serial)


def copy(device: DeviceDescription, nbytes: float, kernel: str = "copy") -> LaunchCost:
    return launch(kernel, device, moved=CostFeatures(bytes=2 * nbytes))
