"""The language of each engine."""

from cldnn.kernel_selector.codegen.dialect import Dialect
from cldnn.kernel_selector.codegen.glsl import Glsl
from cldnn.kernel_selector.codegen.opencl_c import OpenclC
from cldnn.kernel_selector.device import DeviceDescription, EngineType


def dialect_for(device: DeviceDescription) -> Dialect:
    """A new one, for one kernel."""
    return Glsl(device) if device.engine == EngineType.gles else OpenclC()
