"""What code outside the package needs to add a primitive or a kernel. `docs/extending.md` explains it."""

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.codegen.scalar_kernels import plan_of
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.indexing import axes_over, extent
from cldnn.kernel_selector.ir.problems import Contraction, Fold, Folded, Map, Reduction, Window
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.selector import register_kernel
from cldnn.primitives.core.primitive import Primitive
from cldnn.primitives.expr.expression import call

__all__ = [
    "Candidate",
    "Contraction",
    "DeviceDescription",
    "Fold",
    "Folded",
    "Map",
    "Plan",
    "Primitive",
    "Reduction",
    "Site",
    "Window",
    "axes_over",
    "call",
    "extent",
    "implements",
    "plan_of",
    "register_kernel",
]
