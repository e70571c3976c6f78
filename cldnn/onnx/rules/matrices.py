"""Matrix products."""

from collections.abc import Sequence
from functools import reduce
from operator import mul

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Value
from cldnn.primitives.composites.axes import with_item
from cldnn.primitives.composites.reducing import total_dtype
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.sizes import same, same_shape
from cldnn.primitives.core.sources import Encoded
from cldnn.primitives.expr.expression import Coordinate, at, to_integer
from cldnn.primitives.ops.eltwise import broadcast


@rule("MatMul")
def matmul(g: Context, a: Value, b: Value) -> Value:
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns)
    if not (a.size and b.size):
        _require_same_depth(a.shape[-1], b.shape[-min(b.rank, 2)])
        return g.compute(0, shape, a.dtype)
    if filters := _quantized_filters(g, b):
        return g.reshape(g.add(p.FullyConnected, _as_rows(g, a), filters), shape)
    left, right = a if rows else g.reshape(a, (1, -1)), b if columns else g.reshape(b, (-1, 1))
    if packed := _packed_rows(g, b):
        _set_one_row_apart(left)
        return g.reshape(g.add(p.Gemm, left, packed, transpose_b=True), shape)
    return g.reshape(g.add(p.Gemm, left, right), shape)


@rule("Gemm")
def gemm(
    g: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    c = c if beta else None
    if not (a.size and b.size):
        summed = max(0, a.rank - 1 - transA)
        _require_same_depth(a.shape[summed], b.shape[transB])
        product = g.compute(0, (*with_item(a.shape, summed), b.shape[1 - transB]), a.dtype)
        if not product.size:
            return product
    elif a.rank == 1:
        product = g.reshape(g.add(p.Gemm, g.reshape(a, (1, -1)), b, transpose_b=transB), (-1,))
    elif (
        a.is_float
        and (a.rank, transA) == (2, 0)
        and (filters := b if transB else _quantized_filters(g, b) or _packed_rows(g, b))
    ):
        if (alpha, beta) == (1, 1) and c and c.shape == filters.shape[:1]:
            return g.add(p.FullyConnected, a, filters, c)
        product = g.add(p.FullyConnected, a, filters)
    else:
        product = g.add(p.Gemm, a, b, transA, transB)
    if not a.is_float:  # Whole factors keep integers exact.
        alpha, beta = (int(factor) if float(factor).is_integer() else factor for factor in (alpha, beta))
    value = product.read if alpha == 1 else product.read * alpha
    if c is not None:
        value += c.read if beta == 1 else c.read * beta
    return product if value == product.read else g.map(value if a.is_float else to_integer(value), a.dtype)


def _require_same_depth(columns: int, rows: int) -> None:
    if not same(columns, rows):
        raise Error(f"it multiplies {columns} columns by {rows} rows; make them equal")


@rule("Einsum")
def einsum(g: Context, *inputs: Value, equation: str) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [_letters(term, input.rank) for term, input in zip(given.split(","), inputs, strict=True)]
    broadcast_rank = max(sum(letter in _UNNAMED for letter in term) for term in terms)
    if not arrow:
        wanted = "..." + "".join(
            sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
        )
    result = wanted.replace("...", _UNNAMED[len(_UNNAMED) - broadcast_rank :])
    operands = list(zip(terms, inputs, strict=True))
    while len(operands) > 2:
        later = result + "".join(term for term, _ in operands[2:])
        kept = "".join(
            dict.fromkeys(letter for term, _ in operands[:2] for letter in term if letter in later)
        )
        operands[:2] = [(kept, _sum_of_products(g, operands[:2], kept))]
    return _sum_of_products(g, operands, result)


_UNNAMED = "0123456789!#$%&*"
"""Letters for the axes that an ellipsis stands for, aligned at the end."""


def _letters(term: str, rank: int) -> str:
    letters = term.replace("...", _UNNAMED[len(_UNNAMED) - (rank - len(term) + 3) :])
    if len(letters) != rank:
        raise Error(f"the term {term!r} does not fit {rank} axes; give a letter for each")
    return letters


def _sum_of_products(g: Context, operands: Sequence[tuple[str, Value]], kept: str) -> Value:
    sizes: dict[str, Shape] = {}
    for term, x in operands:
        for letter, size in zip(term, x.shape, strict=True):
            sizes[letter] = broadcast(sizes.get(letter, ()), (size,))
    axes = [*dict.fromkeys((*kept, *sizes))]
    factors = (
        at(
            x.id,
            (
                Coordinate(axes.index(letter)) if n != 1 else 0
                for letter, n in zip(term, x.shape, strict=True)
            ),
        )
        for term, x in operands
    )
    dtype, space = operands[0][1].dtype, [sizes[letter][0] for letter in axes]
    if 0 in space:
        return g.compute(0, space[: len(kept)], dtype)
    total = g.fold("add", reduce(mul, factors), space, range(len(kept), len(axes)), dtype=total_dtype(dtype))
    return total if total.dtype == dtype else g.map(total.read, dtype)


def _as_rows(g: Context, x: Value) -> Value:
    """As a matrix. If it is dequantised, its integers are reshaped, so that a product can read them."""
    source, shape = g.primitive(x), (x.size // x.shape[-1], x.shape[-1])
    if x.rank != 2 and isinstance(source, p.Reorder) and not g.builder[source.input].is_quantized_per_feature:
        return g.add(p.Reorder, g.reshape(g.value(source.input), shape), dtype=x.dtype)
    return g.reshape(x, shape)


def _set_one_row_apart(x: Value) -> None:
    """A language model's single token gets an executable of its own: packed weights have a kernel for it."""
    if x.size // x.shape[-1] <= 1:
        same_shape(x.shape[:-1], [1] * (x.rank - 1))


def _packed_rows(g: Context, b: Value) -> Value | None:
    """The transpose of `b`, if that is a packed matrix."""
    source = g.primitive(b)
    if not (isinstance(source, p.Permute) and tuple(source.order) == (1, 0)):
        return None
    return (
        g.value(source.input)
        if isinstance(g.builder.primitives[source.input], Encoded | p.BlockQuantizedData)
        else None
    )


def _quantized_filters(g: Context, b: Value) -> Value | None:
    """The transpose of `b`, if that is a dequantised matrix in a form that the integer kernels take."""
    source = g.primitive(b)
    is_transposed = isinstance(source, p.Permute) and tuple(source.order) == (1, 0)
    reorder = g.builder.primitives[source.dependencies[0]] if is_transposed else source
    stored = g.builder.primitives[reorder.input] if isinstance(reorder, p.Reorder) else None
    if not (isinstance(stored, p.Data) and stored.quantization and b.rank == 2):
        return None
    if is_transposed:
        return g.value(reorder.id)
    if stored.quantization.is_per_feature:
        return None
    return g.add(p.Reorder, g.add(p.Data, stored.values.T, stored.quantization), dtype=b.dtype)
