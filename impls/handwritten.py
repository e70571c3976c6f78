"""Lowers the primitives that are not loop nests, and bring their own kernel source."""

import math
from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.codegen.opencl_c import C_TYPES
from cldnn.kernel_selector.device import EngineType
from cldnn.kernel_selector.ir.indexing import Axis
from cldnn.kernel_selector.ir.opaque import Handwritten
from cldnn.primitives import CustomKernel, Sample
from cldnn.primitives.composites.suppression import SuppressInOrder
from cldnn.primitives.core.dtypes import NIBBLES, DType
from cldnn.primitives.ops.sampling import SETTINGS


@implements(
    CustomKernel,
    dtypes=[dtype for dtype in DType if dtype not in (DType.f64, *NIBBLES)],
    engines=[EngineType.ocl],
)
def custom_kernel(primitive: CustomKernel, site: Site) -> Iterator[Handwritten]:
    inputs, items = tuple(site[id] for id in primitive.inputs), primitive.work_items or primitive.layout.size
    yield Handwritten(source=primitive.source, inputs=inputs, output=site.output, items=items)


@implements(SuppressInOrder)
def suppress_in_order(primitive: SuppressInOrder, site: Site) -> Iterator[Handwritten]:
    _, scores, _ = inputs = tuple(site[id] for id in primitive.dependencies)
    constants = {
        "CLASSES": scores.shape[1],
        "BOXES": scores.shape[2],
        "LIMIT": primitive.limit,
        "OVERLAP": float(primitive.overlap),
    }
    yield Handwritten(
        source="generic/suppression.cl",
        inputs=inputs,
        output=site.output,
        items=math.prod(scores.shape[:2]),
        parameters=("boxes", "scores", "order", "chosen"),
        constants=tuple(constants.items()),
    )


@implements(Sample)
def sample(primitive: Sample, site: Site) -> Iterator[Handwritten]:
    rows, vocabulary = site[primitive.logits].shape
    given = [name for name in SETTINGS if getattr(primitive, name) is not None]
    constants = {
        "VOCABULARY": vocabulary,
        "SETTINGS": ", ".join(f"const __global {C_TYPES[SETTINGS[name].dtype]}* {name}_at" for name in given),
        **{name.upper(): f"FIRST({name}_at)" if name in given else x.default for name, x in SETTINGS.items()},
    }
    yield Handwritten(
        folded=(Axis("token", vocabulary),),
        source="generic/sample.cl",
        inputs=tuple(site[id] for id in primitive.dependencies),
        output=site.output,
        items=rows,
        parameters=("logits", *(f"{name}_at" for name in given), "indices"),
        constants=tuple(constants.items()),
    )
