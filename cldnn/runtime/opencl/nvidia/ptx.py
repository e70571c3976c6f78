"""Amends the PTX that NVIDIA's OpenCL compiler writes, as the comments of `cl_kernels/nvidia/ptx.h` ask."""

import re

_ON_HOPPER = b"// on sm_90a: "


def amended(binary: bytes) -> bytes:
    """No build option reaches the target that has `wgmma`, or limits the registers of one kernel."""
    if groups := re.search(rb"// groups per unit: (\d+)", binary):
        binary = re.sub(rb"\.reqntid[^\n]*\n", rb"\g<0>.minnctapersm " + groups[1] + b"\n", binary, count=1)
    if _ON_HOPPER in binary:
        binary = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(_ON_HOPPER, b"")
    return binary
