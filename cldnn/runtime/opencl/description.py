"""Reads what the selector needs to know off an OpenCL device."""

import platform

import pyopencl as cl

from cldnn.kernel_selector.device import DeviceDescription, DotProduct
from cldnn.primitives.core.errors import Error


def describe(device: cl.Device) -> DeviceDescription:
    is_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
    width = min(max(device.native_vector_width_float, 4), 16) if is_cpu else 4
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
        dot_product=_dot_product(device),
        tensor_memory=device.local_mem_size,
        cache_bytes=as_cache_bytes(device.global_mem_cache_size),
        driver=f"{device.platform.name} {device.driver_version}",
        family=f"{platform.machine()}, {width} lanes" if is_cpu else device.name.strip(),
        has_doubles="cl_khr_fp64" in device.extensions.split(),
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


def as_cache_bytes(reported: int) -> int:
    """A core's second-level cache, within the sizes that those have."""
    return min(max(reported, 2**18), 2**21)


def _dot_product(device: cl.Device) -> DotProduct:
    has_opencl_c_3 = device.version.split()[1] >= "3"
    has_extension = "cl_khr_integer_dot_product" in device.extensions.split()
    return DotProduct.khr if has_opencl_c_3 and has_extension else DotProduct.shifts
