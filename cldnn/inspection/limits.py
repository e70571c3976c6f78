"""The roofline model: the least time in which a device could do a node's arithmetic, or move its bytes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from cldnn.compiler.report import Details
from cldnn.kernel_selector.device import DeviceDescription, DotProduct
from cldnn.runtime.backend import Backend
from cldnn.runtime.measurement import copying_speeds, peak_f32_rate

_TENSOR_LANES, _OTHER_TENSOR_LANES = {"sm_80": 1024, "sm_90": 2048, "sm_100": 4096}, 512
"""Dense 16-bit multiply-adds per compute unit and clock. Many GeForce cards have only half of the last."""
_PRODUCTS_PER_LANE = {DotProduct.shifts: 1, DotProduct.pmaddwd: 2}
"""Of 8-bit integers, in one instruction. The other instructions have four."""


class Floor(NamedTuple):
    seconds: float
    limited_by: Literal["arithmetic", "memory"]
    is_estimated: bool


@dataclass(frozen=True)
class Limits:
    """What a device can do in a second."""

    gigabytes_per_second: float
    """Measured, by a copy that is larger than the caches."""
    f32_gflops_per_second: float
    """Measured, by a loop of multiply-adds."""
    tensor_gflops_per_second: float | None
    """Of 16-bit floats, on the tensor cores. It is estimated from their design and the reported clock."""
    int8_gops_per_second: float
    """Outside the tensor cores. It is estimated from the peak in f32 and the dot-product instruction."""

    def floor(self, node: Details) -> Floor:
        peak, is_estimated = self._peak(node)
        computing, moving = node.operations / peak / 1e9, node.nbytes / self.gigabytes_per_second / 1e9
        if computing > moving:
            return Floor(computing, "arithmetic", is_estimated)
        return Floor(moving, "memory", is_estimated=False)

    def _peak(self, node: Details) -> tuple[float, bool]:
        if node.on_tensor_cores and self.tensor_gflops_per_second:
            return self.tensor_gflops_per_second * 16 / node.factor_bits, True
        if node.factor_bits == 8:
            return self.int8_gops_per_second, True
        return self.f32_gflops_per_second, False


def measured_limits(backend: Backend) -> Limits:
    """They are measured anew: the cost model's figures are rounded, and may be from a busier day."""
    device = backend.description
    return limits_of(device, copying_speeds(backend, device)[0], peak_f32_rate(backend, device))


def limits_of(device: DeviceDescription, bandwidth: float, f32_rate: float) -> Limits:
    lanes = _TENSOR_LANES.get(device.family, _OTHER_TENSOR_LANES)
    return Limits(
        bandwidth / 1e9,
        f32_rate / 1e9,
        2 * lanes * device.compute_units * device.clock_hz / 1e9 if device.tensor_cores else None,
        f32_rate * _PRODUCTS_PER_LANE.get(device.dot_product, 4) / 1e9,
    )
