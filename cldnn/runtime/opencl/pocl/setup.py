"""What PoCL needs from us in order to start, and what it allows on this CPU."""

import ctypes
import platform
import re
import shutil
import sys
from functools import cache
from pathlib import Path

import pyopencl as cl

from cldnn.kernel_selector.device import DotProduct
from cldnn.primitives.core.errors import Error

_PLATFORM_VERSION = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_TRIPLE_OFFSET, _CPU_OFFSET = 632, 640  # Of llvm_target_triplet and llvm_cpu, in struct _cl_device_id.
_KNOWN_VERSIONS = range(3, 8)
_REQUEST_FOR_TILES = 158, 0x1023, 18  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)

WITHOUT_ITS_HEADER = "-D_OPENCL_H_", "-DDECLARES_BUILTINS"

# The targets that its libraries were compiled for, best first, with the features that each needs.
_TARGETS = {
    "skylake-avx512": {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"},
    "haswell": {"avx2", "fma", "f16c", "bmi2"},
}


def require_linker() -> None:
    """The bundled build runs the system's linker, and aborts the process if there is none."""
    if not shutil.which("ld"):
        raise Error("the bundled CPU runtime needs the linker `ld` on the PATH: install binutils")


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def is_bundled(device: cl.Device) -> bool:
    return device.platform.version == _PLATFORM_VERSION


def has_known_calling_convention(device: cl.Device) -> bool:
    """Whether `cpu/persistent.cl` may call its work-group functions, which are no public interface."""
    return _version(device) in _KNOWN_VERSIONS and (sys.platform, platform.machine()) == ("linux", "x86_64")


def crashes_on_assembly(device: cl.Device) -> bool:
    """In a kernel's own body, that is. They take it in a function that is not in line."""
    return _version(device) in (5, 6)


def _version(device: cl.Device) -> int | None:
    found = re.search(r"PoCL (\d+)\.", device.platform.version)
    return int(found[1]) if found else None


def correct_target(device: cl.Device) -> str:
    """Makes the bundled build compile for the CPU that it runs on, and returns the target's name.

    `pocl-binary-distribution` 3.0 picks its library of built-in functions by the CPU's features, but its
    compiler's target by the CPU's model, and its LLVM 14 knows no AMD model after Zen 3. On Zen 4 it takes
    the AVX-512 library with an AVX2 target, so built-in functions on 16 lanes crash or give wrong values.
    On Zen 5 the target is "generic", and every build fails. No option or variable names the target, so we
    replace the name in the device's record, for this one build only. Its version is pinned.
    """
    if ctypes.c_char_p.from_address(device.int_ptr + _TRIPLE_OFFSET).value != b"x86_64-unknown-linux-gnu":
        return ""
    field = ctypes.c_char_p.from_address(device.int_ptr + _CPU_OFFSET)
    current = (field.value or b"").decode()
    features = _cpu_features()
    matching = next((target for target, needs in _TARGETS.items() if needs <= features), None)
    if matching and (current == "generic" or (current.startswith("znver") and "avx512f" in features)):
        # PoCL owns the string and may free it, so it has to come from the C heap.
        strdup = ctypes.CDLL(None).strdup
        strdup.restype = ctypes.c_void_p
        field.value = strdup(matching.encode())
        return matching
    return current


def dot_product() -> DotProduct | None:
    """PoCL compiles for the host with Clang, so a kernel may name the host's instructions."""
    if sys.platform != "linux":
        return None
    if {"avx512_vnni", *_TARGETS["skylake-avx512"]} <= _cpu_features():
        return DotProduct.vnni
    return DotProduct.pmaddwd if "avx2" in _cpu_features() else None


def multiplies_bfloats() -> bool:
    """Only AMD's instruction is known to be faster than multiply-adds in f32."""
    needs = {"avx512_bf16", "AuthenticAMD", *_TARGETS["skylake-avx512"]}
    return sys.platform == "linux" and needs <= _cpu_features()


def enable_amx() -> bool:
    """Asks Linux for the tiles, for all threads. It refuses if it is old, or a signal stack is small."""
    needs = {"amx_tile", "amx_bf16", "amx_int8", "avx512_bf16", *_TARGETS["skylake-avx512"]}
    if sys.platform != "linux" or not needs <= _cpu_features():
        return False
    return bool(ctypes.CDLL(None).syscall(*map(ctypes.c_long, _REQUEST_FOR_TILES)) == 0)


@cache
def _cpu_features() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())
