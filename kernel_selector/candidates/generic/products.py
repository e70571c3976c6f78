"""Helpers for the tiled kernels that include `products.h`: the multiply-add of one step, and its cost."""

from cldnn.kernel_selector.device import DeviceDescription, DotProduct
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.transforms.dot_product_packing import PAIR
from cldnn.primitives.core.dtypes import DType

# Each is relative to one f32 multiply-add.
_INTEGER_COST = 2
_DOT_COSTS = {
    DotProduct.shifts: 9,
    DotProduct.khr: 2,
    DotProduct.dp4a: 2,
    DotProduct.pmaddwd: 1.2,
    DotProduct.vnni: 1,
    DotProduct.bf16: 1,
}


def refusal(problem: Contraction) -> str | None:
    """Why a tiled kernel cannot solve the problem, or None."""
    is_wide = problem.folds_integers and problem.integer_dtype == DType.i64
    return "its sums have 32 bits" if is_wide else None


def cost_of_step(problem: Contraction, device: DeviceDescription) -> float:
    """The cost of one multiply-add step, relative to one in f32."""
    if problem.byte is not None:
        return _DOT_COSTS[_instruction(problem, device)]
    return _INTEGER_COST if problem.folds_integers else 1


def constants(problem: Contraction, device: DeviceDescription) -> dict[str, object]:
    return {"DOT_PRODUCT": 0 if problem.byte is None else f"DOT_BY_{_instruction(problem, device).upper()}"}


def needs(problem: Contraction, device: DeviceDescription) -> list[Need]:
    uses_extension = problem.byte is not None and _instruction(problem, device) == DotProduct.khr
    return [Need.integer_dot_product] * uses_extension


def widens_bytes(problem: Contraction) -> bool:
    """Whether `b` has 8 bits in memory, and 16 in registers, for `pmaddwd`."""
    return problem.byte == PAIR and problem.folds_integers


def spare_registers(problem: Contraction) -> int:
    """The vector registers needed beside the accumulators and `b`: one for `a`, and one for `pmaddwd`."""
    return 1 + widens_bytes(problem)


def _instruction(problem: Contraction, device: DeviceDescription) -> DotProduct:
    if not problem.folds_integers:
        return DotProduct.bf16
    is_unfit = device.dot_product == DotProduct.pmaddwd and problem.byte != PAIR
    return DotProduct.shifts if is_unfit else device.dot_product
