"""Passes a kernel's symbolic sizes to it, as one struct of 32-bit words."""

from cldnn.primitives.core.sizes import Size, applied, known_factor


class SizeArguments:
    """Numbers the sizes as they are used, so that layers that differ only in them share their source."""

    def __init__(self) -> None:
        self._slots: dict[int, int] = {}

    @property
    def values(self) -> tuple[int, ...]:
        return tuple(self._slots)

    def slot_of(self, size: int) -> int:
        return self._slots.setdefault(size, len(self._slots))

    def unsigned(self, size: int) -> str:
        """A `uint`. A known factor is written out, so that the driver's compiler sees the alignment."""
        if not isinstance(size, Size):
            return f"{size % 2**32}u"
        factor = known_factor(size)
        word = f"sizes.at[{self.slot_of(size // factor)}]"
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
