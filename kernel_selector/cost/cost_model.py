"""Turns cost features into seconds. Candidates count their work, and fitted weights scale each count."""

import json
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from typing import NamedTuple

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.scopes import narrowest_first
from cldnn.primitives.core.sizes import typical

_LAST_RESORT = 1e6
"""Seconds, for a launch that would end in an error."""


class CostFeatures(dict[str, float]):
    """Named amounts of work, such as instructions or bytes, which add and scale like a vector.

    The names are the keys of `weights.json`.
    """

    def __add__(self, other: "CostFeatures") -> "CostFeatures":
        return CostFeatures({**self, **{name: self.get(name, 0) + amount for name, amount in other.items()}})

    def __mul__(self, factor: float) -> "CostFeatures":
        factor = float(factor)
        return CostFeatures({name: amount * factor for name, amount in self.items()})

    def named(self, prefix: str) -> "CostFeatures":
        """The same features, with `prefix` before each name so that they get their own weights."""
        return CostFeatures({f"{prefix} {name}": amount for name, amount in self.items()})

    @property
    def total(self) -> float:
        return sum(self.values())


class LaunchCost(NamedTuple):
    """The cost features of one launch, each in the seconds that it would take on an ideal device."""

    kernel: str
    """The key of its weights in `weights.json`."""
    overlapping: tuple[CostFeatures, ...]
    """The load on each resource, such as arithmetic or memory. They overlap, though never perfectly."""
    serial: CostFeatures
    loop_turns: int = 0
    """Of one work item, in all its loops."""

    def seconds(self, device: DeviceDescription) -> float:
        own = weights(device).get(self.kernel, {})
        serial, *loads = (
            sum(own.get(name, 1) * amount for name, amount in features.items())
            for features in (self.serial, *self.overlapping)
        )
        is_cut_short = device.max_loop_turns is not None and self.loop_turns > device.max_loop_turns
        return serial + math.hypot(*loads) + _LAST_RESORT * is_cut_short


@cache
def weights(device: DeviceDescription) -> Mapping[str, Mapping[str, float]]:
    """The ratio of real to ideal time, by kernel and feature. `benchmarks/fit_costs.py` fits them."""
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
    """The cost of one launch.

    Each of `clocks` is the clock cycles for which one resource of a compute unit is busy. `moved` is bytes of
    memory traffic. Those overlap in time. `waits` is clock cycles that overlap with nothing.
    """
    loads = (*(part * (1 / device.clock_hz) for part in clocks), moved * (1 / device.bandwidth))
    serial = CostFeatures(launch=device.launch_seconds) + (waits or CostFeatures()) * (1 / device.clock_hz)
    return LaunchCost(kernel, loads, serial)


def copy(device: DeviceDescription, nbytes: int, kernel: str = "copy") -> LaunchCost:
    """The cost of a launch that reads and writes `nbytes`."""
    return launch(kernel, device, moved=CostFeatures(bytes=2 * typical(nbytes)))
