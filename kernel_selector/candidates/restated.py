"""Candidates that restate a contraction, and leave the product itself to a tiled kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from cldnn.kernel_selector import cost, rewrites, words
from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.candidates.loop_nest import side_plan
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.indexing import Tensor, extent
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.problems import INDEX_LIMIT, Contraction, Map, Store
from cldnn.primitives.dtypes import DType

Tiled: TypeAlias = Candidate[Contraction, Any]


@dataclass(frozen=True)
class Restated(Candidate[Contraction, tuple[Tiled, Any]]):
    kernels: tuple[Tiled, ...]

    def restate(self, problem: Contraction) -> tuple[list[Map], Contraction]:
        """The copies to make first, and the product of those."""
        raise NotImplementedError

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        reasons = [kernel.validate(self.restate(problem)[1], device) for kernel in self.kernels]
        return reasons[-1] if all(reasons) else None

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[tuple[Tiled, Any]]:
        _, product = self.restate(problem)
        kernel = next(kernel for kernel in self.kernels if kernel.validate(product, device) is None)
        yield kernel, kernel.fastest(product, device)[1]

    def estimate(self, problem: Contraction, config: tuple[Tiled, Any], device: DeviceDescription) -> float:
        (copies, product), (kernel, parameters) = self.restate(problem), config
        copying = sum(cost.copy_seconds(device, 3 * copy.tensors[0].nbytes) for copy in copies)
        return copying + kernel.estimate(product, parameters, device)

    def plan(self, problem: Contraction, config: tuple[Tiled, Any], device: DeviceDescription) -> Plan:
        (copies, product), (kernel, parameters) = self.restate(problem), config
        copying = sum((side_plan(copy, device) for copy in copies), Plan())
        return copying + kernel.plan(product, parameters, device)


class DotProducts(Restated):
    """Four 8-bit products in each step, by the device's own instruction where it has one."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if (problem.a.tensor.dtype, problem.b.tensor.dtype) != (DType.u8, DType.i8):
            return "it takes 8-bit inputs, and weights that still have 8 bits less their zero point"
        if not words.word_axes(problem):
            return "no axis of the sum can be taken four steps at a time"
        return super().validate(problem, device)

    def restate(self, problem: Contraction) -> tuple[list[Map], Contraction]:
        copy, product = words.in_words(problem)
        return [copy] if copy else [], product


class Im2Col(Restated):
    """Writes out each window of the input as a row, and each filter as a column, then multiplies matrices."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        batch, m, _, k = problem.sizes
        if batch * m * k >= min(INDEX_LIMIT, device.max_allocation // 4):
            return f"its matrix of {batch * m} x {k} values is too large"
        return super().validate(problem, device)

    def restate(self, problem: Contraction) -> tuple[list[Map], Contraction]:
        batch, depth, column, b = problem.batch, problem.folded, problem.column, problem.b
        varying = replace(problem.a, tensor=replace(problem.a.tensor, constant=False))
        unfolding, rows = rewrites.packed("unfolded", varying, (*batch, *problem.rows, *depth))
        unfolding = Map(unfolding.kept, (Store(rows, problem.a),))
        matrix = Tensor.dense(
            "reshaped", b.tensor.dtype, (*(x.size for x in batch), extent(depth), column.size)
        )
        columns = replace(rewrites.as_columns(matrix, batch, depth, column), stored=b.stored)
        reshaping = Map((*batch, *depth, column), (Store(columns, b),))
        return [unfolding, reshaping], problem.with_factors(rows, columns)
