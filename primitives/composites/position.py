"""Reads the place in a sequence that a run has reached."""

from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import WIDE_INTEGERS
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import same
from cldnn.primitives.expr.expression import Expr, at


def read_position(g: Builder, id: NodeId) -> Expr:
    layout = g[id]
    if layout.dtype not in WIDE_INTEGERS or not same(layout.size, 1):
        raise Error(
            f"position {id!r} is {layout.dtype} with shape {layout.shape}; give one value of i32 or i64"
        )
    return at(id, [0] * layout.rank)
