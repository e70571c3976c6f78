"""What the candidates for packed weights share: a product as `out[m][n] = sum(a[m][k] * b[n][k])`."""

from dataclasses import dataclass
from functools import lru_cache

from cldnn.kernel_selector.codegen.encodings import encoding_of
from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.ir.elements import Element, EncodedTensor
from cldnn.kernel_selector.ir.indexing import Axes, extent, flat_index
from cldnn.kernel_selector.ir.problems import Fold, Folded, Problem
from cldnn.primitives.core.encodings import Encoding
from cldnn.primitives.core.sizes import typical
from cldnn.primitives.expr.expression import Call

REFUSAL = "it takes a matrix of weights that stays packed, and multiplies each of its rows whole"
PROLOGUE = "include/prologue.h"


@dataclass(frozen=True)
class EncodedProduct:
    b: EncodedTensor
    rows: Axes
    columns: Axes
    loading: Problem
    """Its last fold's term is `a`, and the folds before it are statistics of a row. It has no stores."""
    storing: Problem
    """The stores, of the first fold."""

    @property
    def encoding(self) -> Encoding:
        return self.b.encoding

    @property
    def variables(self) -> dict[str, Axes]:
        return {"m": self.rows, "n": self.columns, "k": self.loading.folded}

    @property
    def whole(self) -> Problem:
        return Problem(self.storing.kept, self.storing.stores, self.loading.folded, self.loading.folds)

    @property
    def constants(self) -> dict[str, object]:
        n, k = self.b.shape
        sizes = {"M": extent(self.rows), "N": n, "K": k}
        return {
            **sizes,
            "B": self.b,
            "ENCODING": encoding_of(self.b),
            "BITS_OF_CODE": self.encoding.bits,
        }

    @property
    def typical_sizes(self) -> tuple[int, int, int]:
        return typical(extent(self.rows)), self.b.shape[0], self.b.shape[1]

    def loading_instructions(self, width: int) -> float:
        """For each value of `a`."""
        return counting.term_instructions(self.loading, self.loading.folded, width).total / width

    def storing_instructions(self, width: int) -> float:
        """For each output."""
        return counting.finish_instructions(self.storing, self.columns, width).total / width


@lru_cache(maxsize=16)
def encoded_product(problem: Problem) -> EncodedProduct | None:
    *statistics, product = problem.folds
    match product.term:
        case Call("mul", (a, Element(EncodedTensor() as tensor, (row, column)) as b)):
            columns = row.slowest_first(axis for axis in problem.kept if axis in b.axes)
            depth = column.slowest_first(problem.folded)
        case _:
            return None
    loading = Problem((), (), depth, (*statistics, Fold("add", a)))
    pairs = zip(b.indices, (columns, depth), tensor.shape, strict=True)
    is_whole = all(
        extent(axes) == size
        and not (rest := index - flat_index(axes, tuple(x.size for x in axes))).terms
        and not rest.constant
        for index, axes, size in pairs
    )
    if not is_whole or any(element.axes.intersection(columns) for element in loading.term_elements):
        return None
    rows = problem.stores[0].target.address.slowest_first(x for x in problem.kept if x not in columns)
    storing = Problem(problem.kept, problem.stores)
    storing = storing.with_leaves(lambda leaf: Folded() if isinstance(leaf, Folded) else leaf)
    return EncodedProduct(tensor, rows, columns, loading, storing)


def of(problem: Problem) -> EncodedProduct:
    product = encoded_product(problem)
    assert product
    return product
