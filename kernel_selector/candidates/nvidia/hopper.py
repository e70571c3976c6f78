"""What Hopper's kernels share: the `wgmma` instruction, and the registers of producers and consumers."""

from cldnn.kernel_selector.device import UNIT_REGISTERS
from cldnn.kernel_selector.kernel import Need
from cldnn.primitives.core.dtypes import DType

NEEDS = Need.tensor_cores, Need.wgmma
BARRIER_BYTES = 256
"""The local memory that `pipeline.h` needs beside its stages."""
_MOST_REGISTERS, _LEAST_PRODUCER_REGISTERS, _AMPLE_PRODUCER_REGISTERS = 232, 32, 88
_SHAPES = {
    DType.u8: "k32.s32.u8.s8",
    DType.f16: "k16.f32.f16.f16",
    DType.bf16: "k16.f32.bf16.bf16",
    DType.f32: "k8.f32.tf32.tf32",
}


def wgmma(name: str, dtype: DType, columns: int, a_along_k: bool | None, b_along_k: bool) -> dict[str, str]:
    """The macro `name(sums, a, b, adds)`. It has an operand for each sum, which C's preprocessor cannot list.

    If `a_along_k` is None, `a` is in four registers. Otherwise it is a descriptor, as `b` always is.
    """
    count = columns // 2
    inputs = [f'"r"((a).{part})' for part in "xyzw"] if a_along_k is None else ['"l"(a)']
    inputs += '"l"(b)', '"r"((uint)(adds))'
    *a, b, adds = (f"%{count + number}" for number in range(len(inputs)))
    transposed = [int(not along_k) for along_k in (a_along_k, b_along_k) if along_k is not None]
    flags = [*[1, 1] * (dtype != DType.u8), *transposed * (dtype.itemsize == 2)]
    operands = _listed([f"%{number}" for number in range(count)]), _listed(a), b, "adds", *map(str, flags)
    instruction = f"wgmma.mma_async.sync.aligned.m64n{columns}{_SHAPES[dtype]} {', '.join(operands)};"
    text = f"{{ .reg .pred adds; setp.ne.u32 adds, {adds}, 0; {instruction} }}"
    sums = ", ".join(f"SUM(sums[{number}])" for number in range(count))
    return {f"{name}(sums, a, b, adds)": f'PTX(ON_HOPPER "{text}" : {sums} : {", ".join(inputs)})'}


def most_registers(consumers: int) -> int:
    """What each work item can have, in so many warpgroups beside a producer."""
    return min(_MOST_REGISTERS, _share(_pool(consumers) - _LEAST_PRODUCER_REGISTERS, consumers))


def registers_by_role(consumers: int, wanted: int) -> dict[str, int]:
    """The constants of `pipeline.h`. `wanted` is what a consumer needs at least."""
    pool = _pool(consumers)
    own = min(
        max(wanted + -wanted % 8, _share(pool - _AMPLE_PRODUCER_REGISTERS, consumers)),
        most_registers(consumers),
    )
    own = max(own, pool // (consumers + 1))
    return {"CONSUMER_REGISTERS": own, "PRODUCER_REGISTERS": pool - consumers * own}


def _pool(consumers: int) -> int:
    """The registers of one work item from each warpgroup, as the group is launched."""
    return _share(UNIT_REGISTERS // 128, consumers + 1) * (consumers + 1)


def _share(registers: int, warpgroups: int) -> int:
    return registers // warpgroups // 8 * 8


def _listed(operands: list[str]) -> str:
    return operands[0] if len(operands) == 1 else f"{{{', '.join(operands)}}}"
