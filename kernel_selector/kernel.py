"""A kernel's source, and the build options that it needs."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Need(StrEnum):
    """A requirement on the build. A backend turns each into its driver's build options."""

    declared_builtins = auto()
    """It declares the built-in functions that it calls, so the driver may skip its own header."""
    integer_dot_product = auto()
    """It calls the functions of `cl_khr_integer_dot_product`."""
    tensor_cores = auto()
    """It has inline PTX for NVIDIA's tensor cores."""
    wgmma = auto()
    """It has `wgmma` instructions, which only Hopper runs."""
    no_ptx = auto()
    """It has to do without the inline PTX that shared headers use where they can."""
    ptx_source = auto()
    """It is PTX, and not OpenCL C."""


@dataclass(frozen=True)
class Spill:
    """An argument of a shader that has more than the device can bind. It is copied to a shared buffer."""

    position: int
    is_written: bool
    nbytes: int = 0
    size_slot: int | None = None
    """If its bytes are symbolic, their place among the kernel's sizes."""


@dataclass(frozen=True)
class Kernel:
    """The source of one kernel function, with everything else that decides how it is built."""

    source: str
    needs: frozenset[Need] = frozenset()
    groups_per_unit: int = 0
    """If given, its registers are limited so that one compute unit holds this many work groups."""
    may_chain: bool = False
    """Whether it may share a launch with its neighbours. A user's kernel may rely on having its own."""
    spills: tuple[Spill, ...] = ()
