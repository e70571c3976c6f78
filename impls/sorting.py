"""Lowers sorts and segmented reductions."""

from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.indexing import axes_over, flat_index
from cldnn.kernel_selector.ir.opaque import GroupByKey, Sort
from cldnn.kernel_selector.ir.problems import Fold, SegmentFold
from cldnn.primitives.core.dtypes import FLOATS, SMALL_INTEGERS, DType
from cldnn.primitives.core.segment_reduce import SegmentReduce
from cldnn.primitives.core.sorting import Argsort, Segments


@implements(Argsort, dtypes=(*FLOATS, *SMALL_INTEGERS, DType.u16, DType.u4, DType.i32, DType.i64, DType.bool))
def argsort(primitive: Argsort, site: Site) -> Iterator[Sort]:
    inputs = (site[primitive.input],)
    yield Sort(inputs=inputs, output=site.output, largest=primitive.largest, threshold=primitive.threshold)


@implements(Segments, dtypes=[DType.i32])
def segments(primitive: Segments, site: Site) -> Iterator[GroupByKey]:
    yield GroupByKey(inputs=(site[primitive.input],), output=site.output)


@implements(SegmentReduce, dtypes=DType)
def segment_reduce(primitive: SegmentReduce, site: Site) -> Iterator[SegmentFold]:
    space, own = axes_over(primitive.space), axes_over(primitive.shape, "cell")
    kept = tuple(own[place] if axis is None else space[axis] for place, axis in enumerate(primitive.axes))
    cell = flat_index((own[place] for place in primitive.cell_axes), primitive.cells)
    yield SegmentFold(
        kept=kept,
        stores=site.stores(kept),
        folded=tuple(space[axis] for axis in primitive.keyed_axes),
        folds=(Fold(primitive.combine, site.bind(primitive.term, space, primitive.space)),),
        segment=site[primitive.inputs[-1]][cell,],
    )
