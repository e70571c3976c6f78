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


class Terms(dict[str, float]):
    """Amounts by name, which add and scale as one."""

    def __add__(self, other: "Terms") -> "Terms":
        return Terms({**self, **{name: self.get(name, 0) + amount for name, amount in other.items()}})

    def __mul__(self, factor: float) -> "Terms":
        return Terms({name: amount * factor for name, amount in self.items()})

    def named(self, prefix: str) -> "Terms":
        return Terms({f"{prefix} {name}": amount for name, amount in self.items()})

    @property
    def total(self) -> float:
        return sum(self.values())


class Demand(NamedTuple):
    """One launch, in the seconds that each of its terms would take on an ideal device."""

    kernel: str
    """Whose weights apply."""
    overlapping: tuple[Terms, ...]
    """The load on each part of the device. Those work side by side, though never perfectly."""
    serial: Terms

    def seconds(self, device: DeviceDescription) -> float:
        own = weights(device).get(self.kernel, {})
        serial, *loads = (
            sum(own.get(name, 1) * amount for name, amount in terms.items())
            for terms in (self.serial, *self.overlapping)
        )
        return serial + math.hypot(*loads)


@cache
def weights(device: DeviceDescription) -> Mapping[str, Mapping[str, float]]:
    """For each kernel and term, how far reality is from the ideal. `benchmarks/fit_costs.py` finds them."""
    sections = json.loads(resources.files(__package__).joinpath("weights.json").read_bytes())
    return dict(ChainMap(*narrowest_first(((s["for"], s["weights"]) for s in sections), device)))


def seconds(demands: Iterable[Demand], device: DeviceDescription) -> float:
    return sum(demand.seconds(device) for demand in demands)


def launch(
    kernel: str, device: DeviceDescription, *clocks: Terms, moved: Terms, waits: Terms | None = None
) -> Demand:
    """Each of `clocks` keeps one part of a unit busy, `moved` are bytes, and `waits` overlap with nothing."""
    loads = (*(part * (1 / device.clock_hz) for part in clocks), moved * (1 / device.bandwidth))
    serial = Terms(launch=device.launch_seconds) + (waits or Terms()) * (1 / device.clock_hz)
    return Demand(kernel, loads, serial)


def copy(device: DeviceDescription, nbytes: float, kernel: str = "copy") -> Demand:
    return launch(kernel, device, moved=Terms(bytes=2 * nbytes))
