"""Lowers the parts of a loop."""

from collections.abc import Iterator

from cldnn.impls.maps import elementwise
from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.opaque import Carry, EndOfStep
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.loop_parts import Advance, Carried, Final

implements(Carried, Final, dtypes=DType)(elementwise)


@implements(Advance, dtypes=[DType.i32])
def advance(primitive: Advance, site: Site) -> Iterator[EndOfStep]:
    rows = zip(primitive.targets, primitive.sources, primitive.directions, strict=True)
    carries = tuple(Carry(site[target], site[source], direction) for target, source, direction in rows)
    others = dict.fromkeys(site[id] for id in (primitive.counters, *primitive.inputs))
    yield EndOfStep(inputs=tuple(others), output=site[primitive.step], carries=carries)
