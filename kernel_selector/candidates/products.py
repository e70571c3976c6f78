"""What the tiled kernels share about `products.h`."""

from cldnn.kernel_selector.device import DeviceDescription, DotProduct
from cldnn.kernel_selector.problems import Contraction
from cldnn.kernel_selector.source import whole_dtype
from cldnn.primitives.dtypes import DType

# Each beside one f32 multiply-add.
_INTEGER_COST = 2
_DOT_COSTS = {
    DotProduct.shifts: 9,
    DotProduct.khr: 2,
    DotProduct.dp4a: 2,
    DotProduct.pmaddwd: 3,
    DotProduct.vnni: 1,
}


def refusal(problem: Contraction) -> str | None:
    is_wide = problem.folds_whole and whole_dtype(problem) == DType.i64
    return "its sums have 32 bits" if is_wide else None


def cost_of_step(problem: Contraction, device: DeviceDescription) -> int:
    if problem.byte is not None:
        return _DOT_COSTS[device.dot_product]
    return _INTEGER_COST if problem.folds_whole else 1


def constants(problem: Contraction, device: DeviceDescription) -> dict[str, object]:
    return {"DOT_PRODUCT": 0 if problem.byte is None else f"DOT_BY_{device.dot_product.upper()}"}
