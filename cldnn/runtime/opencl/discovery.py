"""Finds the OpenCL device to use, or says what to install."""

import platform
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import pyopencl as cl

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives.core.errors import Error
from cldnn.runtime.forks import refuse_forked
from cldnn.runtime.opencl.backend import OpenclBackend, driver_for, of_same_model, opened
from cldnn.runtime.opencl.description import describe
from cldnn.runtime.opencl.guards import driver_call
from cldnn.runtime.opencl.pocl import cache_folder, setup
from cldnn.runtime.opencl.pocl.threads import limiting_threads

_TYPES = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}


def is_present(wanted: str) -> bool:
    """It opens no device."""
    refuse_forked()
    return any(_matches(device, wanted) for device in _devices())


def choose_device(wanted: str, turn: int | None = None, threads: int | None = None) -> OpenclBackend:
    """The best device that matches `wanted` and can build a kernel. An empty string matches all.

    Processes that share a machine give their `turn`, and so take the devices of that model in turn.
    """
    refuse_forked()
    present = sorted(_devices(), key=_preference, reverse=True)
    failures = []
    for device in present:
        if _matches(device, wanted):
            try:
                own = device if turn is None else _sibling(device, turn)
                return opened(_on_threads(own, threads) if threads else own)
            except Error as failure:
                failures.append(failure)
    for known in failures:
        if isinstance(known, cache_folder.CacheError):
            raise known
    if sys.platform == "linux" and wanted != "gpu" and not any(it.type & _TYPES["cpu"] for it in present):
        cache_folder.require_room(0)  # PoCL may be installed, and hide its device.
    names = list(dict.fromkeys(device.name.strip() for device in present))
    if failures:
        cause = f"no usable OpenCL device ({'; '.join(map(str, failures))})"
    elif present:
        cause = f"no OpenCL device matches {wanted!r}. Choose from {names}, or add a driver"
    else:
        cause = "no OpenCL device was found"
    raise Error(f"{cause}. {installation_advice(platform.system(), platform.machine(), wanted)}")


def survey() -> list[tuple[DeviceDescription, str | None]]:
    """Each device, best first, with the reason if it cannot build a kernel."""
    refuse_forked()
    found: list[tuple[DeviceDescription, str | None]] = []
    for device in sorted(_devices(), key=_preference, reverse=True):
        try:
            found.append((opened(device).description, None))
        except Error as failure:
            found.append((driver_for(device).refined(describe(device)), str(failure)))
    return found


def installation_advice(system: str, machine: str, wanted: str) -> str:
    if system == "Darwin":
        return "macOS includes OpenCL for its GPU; for the CPU, install conda-forge's pocl and pyopencl."
    if system == "Windows":
        return "Install the GPU vendor's current driver or, for the CPU, Intel's CPU Runtime for OpenCL."
    gpu = (
        "For a GPU, install its vendor's OpenCL driver: NVIDIA's (a container also needs "
        "/etc/OpenCL/vendors/nvidia.icd), rocm-opencl-runtime, intel-opencl-icd, "
        "or mesa-opencl-icd with RUSTICL_ENABLE set."
    )
    pypi = "`pip install pocl-binary-distribution` with binutils, or " if machine == "x86_64" else ""
    cpu = f"For the CPU, use {pypi}the system's PoCL (`apt install pocl-opencl-icd`, `dnf install pocl`)."
    return {"gpu": gpu, "cpu": cpu}.get(wanted, f"{cpu} {gpu}")


def _devices() -> list[cl.Device]:
    cache_folder.provide_folder()
    devices: list[cl.Device] = []
    # OpenCL reports "no platforms" and "no devices" as errors.
    with suppress(cl.Error), limiting_threads():
        for found in cl.get_platforms():
            with suppress(cl.Error):
                devices += found.get_devices()
    return devices


def _sibling(device: cl.Device, turn: int) -> cl.Device:
    alike = of_same_model(device)
    return alike[turn % len(alike)]


@cache
def _on_threads(device: cl.Device, threads: int) -> cl.Device:
    """A sub-device, if it is a CPU that has more."""
    if not device.type & _TYPES["cpu"] or threads >= device.max_compute_units:
        return device
    driver_for(device).prepare()  # PoCL compiles for a sub-device as it does for the whole.
    with driver_call(f"limit {device.name.strip()} to {threads} threads"):
        partition: list[Any] = [cl.device_partition_property.EQUALLY, threads]
        return device.create_sub_devices(partition)[0]


def _matches(device: cl.Device, wanted: str) -> bool:
    return bool(device.type & _TYPES[wanted]) if wanted in _TYPES else wanted in device.name.casefold()


def _preference(device: cl.Device) -> tuple[bool, bool, bool, int]:
    is_gpu = bool(device.type & cl.device_type.GPU)
    has_own_memory = is_gpu and not device.host_unified_memory
    return is_gpu, has_own_memory, not setup.is_bundled(device), device.max_compute_units
