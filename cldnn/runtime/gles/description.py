"""Reads what the selector needs to know off the current context."""

import os
import re

import numpy as np
from OpenGL import GLES3 as gl

from cldnn.kernel_selector.device import DeviceDescription, EngineType
from cldnn.runtime.gles.context import integer

_SOFTWARE = re.compile("llvmpipe|softpipe|swiftshader", re.IGNORECASE)
_USUAL_CLOCK_HZ = 1e9
_NVIDIA_KIBIBYTES = 0x9047
"""GPU_MEMORY_INFO_DEDICATED_VIDMEM_NVX."""
_LARGEST_BUFFER = 2**31 - 16


def is_software(name: str) -> bool:
    return bool(_SOFTWARE.search(name))


def describe() -> DeviceDescription:
    """OpenGL ES reports no compute units or clock. These suit a software driver, and a GPU's are measured."""
    renderer, vendor, version, extensions = (
        gl.glGetString(name).decode(errors="replace")
        for name in (gl.GL_RENDERER, gl.GL_VENDOR, gl.GL_VERSION, gl.GL_EXTENSIONS)
    )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    gl.glGetIntegeri_v(gl.GL_MAX_COMPUTE_WORK_GROUP_SIZE, 0, along_x := np.zeros(1, np.int32))
    bindings = (
        gl.GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS,
        gl.GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS,
        gl.GL_MAX_COMBINED_SHADER_OUTPUT_RESOURCES,
    )
    return DeviceDescription(
        name=f"{EngineType.gles}:{renderer}",
        vendor=vendor,
        is_cpu=False,
        compute_units=os.cpu_count() or 1,
        clock_hz=_USUAL_CLOCK_HZ,
        vector_width=4,
        vector_registers=16,
        max_work_group=min(integer(gl.GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS), int(along_x[0])),
        local_memory=integer(gl.GL_MAX_COMPUTE_SHARED_MEMORY_SIZE),
        max_allocation=min(integer(gl.GL_MAX_SHADER_STORAGE_BLOCK_SIZE), _LARGEST_BUFFER),
        global_memory=1024 * integer(_NVIDIA_KIBIBYTES) if "GL_NVX_gpu_memory_info" in extensions else memory,
        driver=version,
        family=renderer,
        max_pointers=min(map(integer, bindings)),
        has_doubles=False,
        engine=EngineType.gles,
    )
