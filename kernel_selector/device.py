"""The description of a device: all that the selector and the cost model know about it."""

import re
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto

# f32 multiply-adds per compute unit and clock, which OpenCL does not report. Vendors size a unit differently.
_GPU_LANES = {
    "nvidia": 128,
    "apple": 128,
    "amd": 64,
    "advanced micro": 64,
    "qualcomm": 64,
    "arm": 16,
    "intel": 8,
}

# The lanes of a map, on the GPUs that have a count of their own: Arm's Midgard, then Bifrost.
_MAP_WIDTHS = {r"Mali-T[678]\d\d": 16, r"Mali-G(31|51|52|71|72|76)(?!\d)": 8}
ACCESS_BYTES = 16
UNIT_REGISTERS = 65536
_ABSORBED_ERROR = 2
_SPARE_POINTERS = 4
"""For what a kernel adds of its own, such as partial sums and padding."""
_RESERVED_BYTES = 1024
"""The local memory that NVIDIA's driver adds to a work group's own."""


class EngineType(StrEnum):
    """The kind of backend, which is a part of each key of the implementation map."""

    ocl = auto()
    gles = auto()
    reference = auto()
    """It needs no entries: it runs each primitive's reference implementation."""


KERNEL_ENGINES: tuple[EngineType, ...] = EngineType.ocl, EngineType.gles


class DotProduct(StrEnum):
    """The instruction that sums products of 8-bit integers. `cl_kernels/include/products.h` has each."""

    shifts = auto()
    khr = auto()
    dp4a = auto()
    pmaddwd = auto()
    vnni = auto()
    bf16 = auto()
    """Of pairs of bf16 instead, where a device `multiplies_bfloats`."""


class TensorCores(IntEnum):
    """NVIDIA's tensor-core instructions: `mma.sync` for a warp, and also `wgmma` for a warpgroup."""

    none = 0
    warp = 1
    warpgroup = 2

    @property
    def hardware(self) -> str:
        return ("any device", "an NVIDIA GPU from Ampere on", "an NVIDIA Hopper GPU")[self]


@dataclass(frozen=True)
class DeviceDescription:
    """A device's limits and features, as plain data. Tests compile for devices that they only describe."""

    name: str
    vendor: str
    is_cpu: bool
    compute_units: int
    clock_hz: float
    vector_width: int
    """The floats in one of a CPU's vector registers. GPUs are given 4: one 16-byte access."""
    vector_registers: int
    max_work_group: int
    local_memory: int
    max_allocation: int
    global_memory: int
    dot_product: DotProduct = DotProduct.shifts
    tensor_cores: TensorCores = TensorCores.none
    tensor_memory: int = 0
    """The local memory that a work group of a tensor-core kernel can have. The driver reports less."""
    cache_bytes: int = 2**19
    """A CPU core's second-level cache."""
    driver: str = ""
    family: str = ""
    """Devices of one design, which differ only in size."""
    max_pointers: int = 128
    """Among one kernel's arguments."""
    max_loop_turns: int | None = None
    """If the driver ends a work item's loops after so many turns in all."""
    has_doubles: bool = True
    multiplies_bfloats: bool = False
    """Whether it is a CPU whose `vdpbf16ps` is faster than two multiply-adds."""
    has_amx: bool = False
    """Whether it is a CPU with Intel's matrix units, for bf16 and bytes, and the process may use them."""
    avoids_ptx: bool = False
    """Whether kernels are to do without the inline PTX that the driver should take, but has refused."""
    engine: EngineType = EngineType.ocl
    measured_bandwidth: float | None = None
    measured_launch_seconds: float | None = None

    @property
    def usable_local_memory(self) -> int:
        """The bytes of local memory that a portable kernel may declare."""
        return self.local_memory - _RESERVED_BYTES * ("nvidia" in self.vendor.lower())

    @property
    def usable_tensor_memory(self) -> int:
        """The bytes that a tensor-core kernel may declare. A reported limit includes the driver's share."""
        return self.tensor_memory - _RESERVED_BYTES * (self.tensor_memory <= self.local_memory)

    @property
    def launchable_local_memory(self) -> int:
        """The most local memory that a built kernel may use, including the driver's share."""
        return max(self.local_memory, self.usable_tensor_memory + _RESERVED_BYTES)

    @property
    def widest_vector(self) -> int:
        """The most lanes that the kernels' language has a type for."""
        return 4 if self.engine == EngineType.gles else 16

    @property
    def narrowest_vector(self) -> int:
        """The fewest lanes worth using. A GPU needs aligned vectors, and pairs may be all that are."""
        return 4 if self.is_cpu or self.engine == EngineType.gles else 2

    @property
    def fused_pointers(self) -> int:
        """The most tensors that fusion gives a node. What a shader has beyond its bindings is spilled."""
        return self.max_pointers - _SPARE_POINTERS * (self.engine != EngineType.gles)

    def map_width(self, itemsize: int) -> int:
        """The vector width for an elementwise kernel on values of `itemsize` bytes."""
        own = (width for pattern, width in _MAP_WIDTHS.items() if re.search(pattern, self.name))
        on_gpu = next(own, max(self.vector_width, ACCESS_BYTES // itemsize))
        return self.vector_width if self.is_cpu else min(on_gpu, self.widest_vector)

    def resident_groups(self, group_size: int, registers: int, local_bytes: int) -> int:
        """The occupancy of a tensor-core kernel: how many work groups one compute unit runs at once."""
        by_memory = (self.tensor_memory + _RESERVED_BYTES) // (local_bytes + _RESERVED_BYTES)
        return max(1, min(UNIT_REGISTERS // (group_size * registers), by_memory))

    @property
    def lanes(self) -> int:
        """Multiply-adds per compute unit and clock."""
        if self.is_cpu:
            return 2 * self.vector_width
        return next((lanes for vendor, lanes in _GPU_LANES.items() if vendor in self.vendor.lower()), 32)

    @property
    def bandwidth(self) -> float:
        """Bytes per second. Vendors keep it roughly in proportion to the arithmetic rate."""
        bytes_per_clock = 6 if self.is_cpu else self.lanes / 11
        return _corrected(bytes_per_clock * self.compute_units * self.clock_hz, self.measured_bandwidth)

    @property
    def launch_seconds(self) -> float:
        return _corrected(10e-6 if self.is_cpu else 6e-6, self.measured_launch_seconds)


def _corrected(nominal: float, measured: float | None) -> float:
    """The cost model's weights were fitted with the nominal figures, and so absorb a small error in them."""
    if measured is None or 1 / _ABSORBED_ERROR <= measured / nominal <= _ABSORBED_ERROR:
        return nominal
    return measured
