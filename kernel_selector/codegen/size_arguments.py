"""Passes a kernel's symbolic sizes to it, as one struct of 32-bit words."""

from collections.abc import Iterable, Mapping

from cldnn import cl_kernels
from cldnn.primitives.core.sizes import Size, applied, known_factor


class SizeArguments:
    """Numbers the sizes as they are used, so that layers that differ only in them share their source."""

    def __init__(self) -> None:
        self._slots: dict[int, int] = {}

    @property
    def values(self) -> tuple[int, ...]:
        return tuple(self._slots)

    def unsigned(self, size: int) -> str:
        """A `uint`. A known factor is written out, so that the driver's compiler sees the alignment."""
        if not isinstance(size, Size):
            return f"{size % 2**32}u"
        factor = known_factor(size)
        word = f"sizes.at[{self._slots.setdefault(size // factor, len(self._slots))}]"
        return word if factor == 1 else f"({word} * {factor % 2**32}u)"

    def quotient(self, dividend: str, divisor: int) -> str:
        if not isinstance(divisor, Size):
            return f"{dividend} / {divisor}u"
        multiplier, shift = (self.unsigned(applied(name, divisor)) for name in ("reciprocal", "log2_ceiling"))
        return f"divided({dividend}, {multiplier}, {shift})"

    def remainder(self, dividend: str, divisor: int) -> str:
        if not isinstance(divisor, Size):
            return f"{dividend} % {divisor}u"
        return f"({dividend} - {self.quotient(dividend, divisor)} * {self.unsigned(divisor)})"

    def source(self, macros: Mapping[str, object], files: Iterable[str]) -> str:
        """Of a kernel that lists its own parameters, and ends them with `SIZE_PARAMETER`."""
        head = self.defining(macros) + ("" if self._slots else "\n#define SIZE_PARAMETER")
        return "\n\n".join([head, *map(cl_kernels.read, files)])

    def defining(self, macros: Mapping[str, object]) -> str:
        """The head of a kernel's source. Nothing may be numbered after this."""
        texts = {name: self.unsigned(x) if isinstance(x, Size) else x for name, x in macros.items()}
        if not self._slots:
            return cl_kernels.defining(texts)
        texts |= {"SIZE_COUNT": len(self._slots)}
        if "TENSORS" in texts:
            texts["TENSOR_PARAMETERS"] = f"{texts['TENSOR_PARAMETERS']}, Sizes sizes"
            texts["TENSORS"] = f"{texts['TENSORS']}, sizes"
        return "\n\n".join([cl_kernels.defining(texts), cl_kernels.read("include/sizes.h")])
