"""Scopes say which devices a set of tuning records or cost weights applies to."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias, TypeVar

from cldnn.kernel_selector.device import DeviceDescription

T = TypeVar("T")

Scope: TypeAlias = Mapping[str, str]
"""Some of a device's traits. It covers every device that has them all."""

TRAITS = ("device", "driver", "family", "vendor", "type")
"""From the most specific to the least."""


def scope_of(device: DeviceDescription) -> Scope:
    values = device.name, device.driver, device.family, device.vendor, "cpu" if device.is_cpu else "gpu"
    return dict(zip(TRAITS, values, strict=True))


def covers(scope: Scope, device: DeviceDescription) -> bool:
    return scope.items() <= scope_of(device).items()


def narrowest_first(scoped: Iterable[tuple[Scope, T]], device: DeviceDescription) -> list[T]:
    """The items whose scope covers the device, most specific first: device, family, vendor, default."""
    covering = [(scope, item) for scope, item in scoped if covers(scope, device)]
    return [item for _, item in sorted(covering, key=lambda pair: [trait not in pair[0] for trait in TRAITS])]
