"""Amends the PTX that NVIDIA's OpenCL compiler writes, where no build option can."""

import re

from cldnn.kernel_selector.kernel import Kernel, Need

_ON_HOPPER = b"// on sm_90a: "
"""As in `cl_kernels/nvidia/ptx.h`."""


def amended(binary: bytes, kernel: Kernel) -> bytes:
    if kernel.groups_per_unit:
        binary = re.sub(
            rb"\.reqntid[^\n]*\n", rb"\g<0>.minnctapersm %d\n" % kernel.groups_per_unit, binary, count=1
        )
    if Need.wgmma in kernel.needs:
        binary = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(_ON_HOPPER, b"")
    return binary
