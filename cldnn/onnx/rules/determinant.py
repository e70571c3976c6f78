"""Determinants, by Gaussian elimination with partial pivoting."""

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.value import Value
from cldnn.primitives.composites.loops import Stacked, add_loop
from cldnn.primitives.composites.ranking import first_extreme
from cldnn.primitives.composites.reducing import total_dtype
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import same
from cldnn.primitives.expr.expression import Read, at, call, coordinates, select


@rule("Det")
def determinant(g: Context, x: Value) -> Value:
    if x.rank < 2 or not same(*x.shape[-2:]):
        raise Error(f"the input has shape {x.shape}; give square matrices in its last two axes")
    if not x.size:
        return g.compute(1, x.shape[:-2], x.dtype)
    size, dtype, b = x.shape[-1], total_dtype(x.dtype), g.builder
    matrices = converted(g, g.reshape(x, (x.size // (size * size), size, size)), dtype)
    count, (matrix, row, column) = matrices.shape[0], coordinates(3)

    def eliminate(step: NodeId, states: list[NodeId]) -> tuple[list[NodeId], list[Stacked]]:
        (a, product), k = states, Read(step)
        candidates = b.f32(
            select(call("lt", row, k), -1, call("abs", at(a, (matrix, row, k)))), (count, size)
        )
        best = at(first_extreme(b, candidates, 1, "max"), (matrix, 0))
        # Row `k` takes the pivot row's place. Its own is never read again.
        source, pivot = select(call("eq", row, best), k, row), at(a, (matrix, best, k))
        factor = select(pivot, at(a, (matrix, source, k)) / pivot, 0)
        reduced = at(a, (matrix, source, column)) - factor * at(a, (matrix, best, column))
        signed = Read(product) * select(call("eq", best, k), pivot, -pivot)
        return [b.f32(reduced, matrices.shape), b.f32(signed, (count,))], []

    _, product = add_loop(b, size, [matrices.id, g.compute(1, (count,), dtype).id], eliminate)
    return converted(g, g.reshape(g.value(product), x.shape[:-2]), x.dtype)
