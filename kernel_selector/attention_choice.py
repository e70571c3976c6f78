"""Decides whether attention runs as one kernel, or as two products and a softmax."""

from collections.abc import Sequence

from cldnn.kernel_selector import selector
from cldnn.kernel_selector.candidates.generic.running_softmax import takes_head_size
from cldnn.kernel_selector.candidates.gpu.attention import groups_for
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import Axis
from cldnn.kernel_selector.ir.problems import Attention, Contraction, Fold, Folded, Reduction, Store
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.sizes import is_symbolic, typical
from cldnn.primitives.expr.expression import call

_UNFUSED = "attention_general"
_NEVER_SLOWER = {"attention_registers", "attention_tensor"}
_SHARE_OF_AN_ALLOCATION = 4
"""Scores larger than such a part of the largest allocation are not stored, even if that would be faster."""
_SHARE_OF_MEMORY = 16
"""With dropout and gradients, a step needs several times its softmaxes' bytes."""


def is_worth_recomputing(sizes: Sequence[int], stored: int, device: DeviceDescription) -> bool:
    """In training, where softmaxes would keep `stored` bytes. A GPU's separate products are the faster."""
    depth, columns = sizes[3:]
    if not (takes_head_size(depth) and takes_head_size(columns)):
        return False
    is_large = stored > min(device.global_memory // _SHARE_OF_MEMORY, device.max_allocation)
    return device.is_cpu or (is_large and any(groups_for([depth, columns], max(depth, columns), device)))


def is_worth_fusing(
    sizes: Sequence[int], dtypes: Sequence[DType], precision: Precision, device: DeviceDescription
) -> bool:
    """`sizes` are the batch, queries, tokens, depth and columns; `dtypes` the query's, key's and value's."""
    if is_symbolic(*sizes[3:]):
        return False
    g, i, j, d, c = (Axis(name, typical(size)) for name, size in zip("gijdc", sizes, strict=True))
    narrowed = [(precision.narrow_type or x) if x == DType.f32 else x for x in dtypes]

    def dense(name: str, dtype: DType, *axes: Axis) -> Element:
        return Tensor.dense(name, dtype, tuple(axis.size for axis in axes))[axes]

    query, key = dense("query", narrowed[0], g, i, d), dense("key", narrowed[1], g, j, d)
    value, stores = (
        dense("value", narrowed[2], g, j, c),
        (Store(dense("out", narrowed[2], g, i, c), Folded()),),
    )
    fused = Attention(
        (g, i, c), stores, (j,), axes=((g,), i, j, d, c), query=query, key=key, value=value, score=Folded()
    )
    seconds = {name: x for name, x in selector.rank((fused,), device).seconds.items() if name != _UNFUSED}
    scores, weights = (dense(name, narrowed[2], g, i, j) for name in ("scores", "weights"))
    if not seconds or _NEVER_SLOWER & seconds.keys():
        return bool(seconds)
    if scores.tensor.nbytes > device.max_allocation // _SHARE_OF_AN_ALLOCATION:
        return True
    shifted = call("exp", scores - Folded(0))
    steps = (
        Contraction(
            (g, i, j), (Store(scores, Folded()),), (d,), (Fold("add", query * key),), None, precision
        ),
        Reduction(
            (g, i), (Store(weights, shifted / Folded(1)),), (j,), (Fold("max", scores), Fold("add", shifted))
        ),
        Contraction((g, i, c), stores, (j,), (Fold("add", weights * value),), None, precision),
    )
    return min(seconds.values()) < sum(min(selector.rank((step,), device).seconds.values()) for step in steps)
