"""Candidates that rewrite a contraction's operands, and pass the resulting product to a tiled kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plans
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription, DotProduct, EngineType
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import INDEX_LIMIT, Contraction, Map, Store
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import dot_product_packing, rewrites
from cldnn.primitives.core.dtypes import DType

_RELATIVES = 6

Tiled: TypeAlias = Modelled[Contraction, Any]


class InnerKernel(NamedTuple):
    """The tiled kernel that computes the rewritten product, and its config."""

    kernel: Tiled
    config: Any

    def __str__(self) -> str:
        return f"by {self.kernel.name}, {self.config}"

    def relatives(self, product: Contraction, device: DeviceDescription) -> Iterator["InnerKernel"]:
        """The same kernel with its most promising other configs."""
        kernel = self.kernel
        ranked = sorted(
            kernel.configs(product, device), key=lambda other: kernel.estimate(product, other, device)
        )
        return (
            InnerKernel(kernel, other)
            for other in (*ranked[:_RELATIVES], *kernel.variations(product, self.config, device))
        )


@dataclass(frozen=True)
class Rewritten(Modelled[Contraction, InnerKernel]):
    """Runs the copies that `rewrite` returns, and then the first of `kernels` that accepts the product."""

    kernels: tuple[Tiled, ...]

    engines = KERNEL_ENGINES

    def rewrite(self, problem: Contraction, device: DeviceDescription) -> tuple[list[Map], Contraction]:
        """The copies to make first, and the contraction that reads them."""
        raise NotImplementedError

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        reasons = [kernel.validate(self.rewrite(problem, device)[1], device) for kernel in self.kernels]
        return reasons[-1] if all(reasons) else None

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[InnerKernel]:
        _, product = self.rewrite(problem, device)
        kernel = next(kernel for kernel in self.kernels if kernel.validate(product, device) is None)
        yield InnerKernel(kernel, kernel.fastest(product, device)[1])

    def variations(
        self, problem: Contraction, config: InnerKernel, device: DeviceDescription
    ) -> Iterator[InnerKernel]:
        return config.relatives(self.rewrite(problem, device)[1], device)

    def launch_costs(
        self, problem: Contraction, config: InnerKernel, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        copies, product = self.rewrite(problem, device)
        yield from (cost_model.copy(device, 3 * copy.tensors[0].nbytes, "rewriting") for copy in copies)
        yield from config.kernel.launch_costs(product, config.config, device)

    def plan(self, problem: Contraction, config: InnerKernel, device: DeviceDescription) -> Plan:
        copies, product = self.rewrite(problem, device)
        copying = auxiliary_plans(copies, device)
        return copying + config.kernel.plan(product, config.config, device)


@dataclass(frozen=True)
class DotProducts(Rewritten):
    """Packs 8-bit operands for dot-product instructions, such as `dp4a` and VNNI."""

    takes_pairs: bool = False
    """Whether its kernel can use an instruction that adds two products at a time."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if (problem.a.tensor.dtype, problem.b.tensor.dtype) != (DType.u8, DType.i8):
            return "it takes 8-bit inputs, and weights that still have 8 bits less their zero point"
        if not dot_product_packing.packable_axes(problem):
            return "no axis of the sum can be taken four steps at a time"
        return super().validate(problem, device)

    def rewrite(self, problem: Contraction, device: DeviceDescription) -> tuple[list[Map], Contraction]:
        by_pairs = device.dot_product == DotProduct.pmaddwd and self.takes_pairs
        copy, product = dot_product_packing.pack_for_dot_products(
            problem, dot_product_packing.PAIR if by_pairs else dot_product_packing.BYTE
        )
        return [copy] if copy else [], product


class BfloatProducts(Rewritten):
    """Packs operands as pairs of bf16, which one instruction multiplies and adds to an f32."""

    engines = (EngineType.ocl,)

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if not device.is_cpu:
            return "it is for CPUs"
        if problem.narrow_type != DType.bf16 or problem.folds_integers or problem.a.tensor.needs_decoding:
            return 'it takes bf16 operands, or precision="bf16"'
        if not dot_product_packing.packable_axes(problem):
            return "no axis of the sum can be taken two steps at a time"
        return super().validate(problem, device)

    def rewrite(self, problem: Contraction, device: DeviceDescription) -> tuple[list[Map], Contraction]:
        copy, product = dot_product_packing.pack_for_dot_products(problem, dot_product_packing.PAIR)
        return [copy] if copy else [], product


class Im2Col(Rewritten):
    """Writes out each window of the input as a row, and each filter as a column, then multiplies matrices."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        batch, m, _, k = problem.sizes
        if batch * m * k >= min(INDEX_LIMIT, device.max_allocation // 4):
            return f"its matrix of {batch * m} x {k} values is too large"
        return super().validate(problem, device)

    def rewrite(self, problem: Contraction, device: DeviceDescription) -> tuple[list[Map], Contraction]:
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
