"""Runs neural networks on any OpenCL device."""

from cldnn import primitives
from cldnn.engine import Engine
from cldnn.network import Network, compile
from cldnn.options import BuildOptions, Precision
from cldnn.primitives.dtypes import DType
from cldnn.primitives.errors import Error
from cldnn.primitives.layout import Format, Layout
from cldnn.program import Program
from cldnn.topology import Topology, validate

__all__ = [
    "BuildOptions",
    "DType",
    "Engine",
    "Error",
    "Format",
    "Layout",
    "Network",
    "Precision",
    "Program",
    "Topology",
    "compile",
    "primitives",
    "validate",
]
