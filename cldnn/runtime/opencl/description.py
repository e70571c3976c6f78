"""Reads what the selector needs to know off an OpenCL device."""

import platform

import pyopencl as cl

from cldnn.kernel_selector.device import DeviceDescription, DotProduct, TensorCores
from cldnn.primitives.core.errors import Error
from cldnn.runtime.opencl.pocl import driver

_HOPPER = 9, 0
_TENSOR_MEMORY: dict[tuple[int, int] | None, int] = {_HOPPER: 227 * 1024}
"""Only where a kernel has been seen to get more than the driver reports."""


def describe(device: cl.Device) -> DeviceDescription:
    is_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
    width = min(max(device.native_vector_width_float, 4), 16) if is_cpu else 4
    capability = _compute_capability(device)
    return DeviceDescription(
        name=device.name.strip(),
        vendor=device.vendor,
        is_cpu=is_cpu,
        compute_units=device.max_compute_units,
        clock_hz=max(device.max_clock_frequency, 500) * 1e6,
        vector_width=width,
        vector_registers=32 if width == 16 or platform.machine() in ("aarch64", "arm64") else 16,
        max_work_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_memory=device.local_mem_size,
        max_allocation=device.max_mem_alloc_size,
        global_memory=device.global_mem_size,
        dot_product=_dot_product(device, is_cpu),
        tensor_cores=_tensor_cores(capability),
        tensor_memory=_TENSOR_MEMORY.get(capability, device.local_mem_size),
        cache_bytes=_cache_bytes(device),
        driver=f"{device.platform.name} {device.driver_version}",
        family=_family(device, is_cpu, width),
        max_pointers=device.max_parameter_size // (device.address_bits // 8),
    )


def require_arithmetic(device: cl.Device) -> None:
    """Every device of the full profile has all this. One of the embedded profile need not."""
    has_long = "EMBEDDED" not in device.profile or "cles_khr_int64" in device.extensions.split()
    features = {
        "64-bit integers": has_long,
        "rounding to nearest": device.single_fp_config & cl.device_fp_config.ROUND_TO_NEAREST,
        "infinities and NaN": device.single_fp_config & cl.device_fp_config.INF_NAN,
    }
    if missing := [name for name, is_present in features.items() if not is_present]:
        raise Error(f"{device.name.strip()} lacks what the kernels need: {', '.join(missing)}")


def _cache_bytes(device: cl.Device) -> int:
    """PoCL gives a core's own cache as its local memory, and the shared one as its cache."""
    reported = device.local_mem_size if driver.is_pocl(device) else device.global_mem_cache_size
    return min(max(reported, 2**18), 2**21)


def _compute_capability(device: cl.Device) -> tuple[int, int] | None:
    """Of a device under NVIDIA's own driver, which takes inline PTX."""
    if "cl_nv_device_attribute_query" in device.extensions.split() and device.platform.name == "NVIDIA CUDA":
        return device.compute_capability_major_nv, device.compute_capability_minor_nv
    return None


def _tensor_cores(capability: tuple[int, int] | None) -> TensorCores:
    if capability is None or capability < (8, 0):
        return TensorCores.none
    return TensorCores.warpgroup if capability == _HOPPER else TensorCores.warp


def _family(device: cl.Device, is_cpu: bool, width: int) -> str:
    if capability := _compute_capability(device):
        return "sm_{}{}".format(*capability)
    return f"{platform.machine()}, {width} lanes" if is_cpu else device.name.strip()


def _dot_product(device: cl.Device, is_cpu: bool) -> DotProduct:
    if capability := _compute_capability(device):
        return DotProduct.dp4a if capability >= (6, 1) else DotProduct.shifts
    if is_cpu and (instruction := driver.dot_product(device)):
        return instruction
    has_opencl_c_3 = device.version.split()[1] >= "3"
    if has_opencl_c_3 and "cl_khr_integer_dot_product" in device.extensions.split():
        return DotProduct.khr
    return DotProduct.shifts
