"""What the code generator needs from a language. `opencl_c.py` and `glsl.py` each implement it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from cldnn.kernel_selector.codegen.size_arguments import SizeArguments
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Launch


@dataclass(frozen=True)
class Generated:
    """The functions that were generated for a problem, on vectors of `width` lanes."""

    problem: Problem
    width: int
    has_short_loop: bool
    functions: Sequence[str]


class Dialect(ABC):
    """Writes one kernel. Its methods take and give source text, in which an index is a `uint`.

    Templates are named by their files in OpenCL C. A constant that is a symbolic size is read at run time, so
    it cannot size an array, or stand in `#if`. One that is a tensor gives that a second name.
    """

    conjunction: ClassVar[str]
    """Joins conditions."""
    folded_parameter: ClassVar[str]
    """Declares `folded`, the results of the folds so far."""
    around_watched_stores: ClassVar[tuple[str, str]]
    """Declares `peak`, with which stores watch for overflow; and reports it."""

    waits_in_branches: ClassVar[bool] = False
    """Whether a load under a condition is waited for at once, so that padding is best read without one."""

    def __init__(self) -> None:
        self.sizes = SizeArguments()

    @abstractmethod
    def literal(self, value: float, as_integer: bool = False, as_double: bool = False) -> str:
        """The nearest integer or real."""

    @abstractmethod
    def splat(self, scalar: str, is_integer: bool) -> str:
        """An `ivec` or a `vec` with this in each lane."""

    @abstractmethod
    def variable(self, name: str, vector: str, is_integer: bool) -> str:
        """A statement that names a vector."""

    def index_or_start(self, condition: str, at: str) -> str:
        return f"({condition}) ? {at} : 0u"

    def chosen(self, condition: str, value: str, otherwise: str) -> str:
        """One of two values, which may both be computed."""
        return f"({condition}) ? {value} : {otherwise}"

    def rounded(self, vector: str) -> str:
        """A `vec` that was computed, as an operand. The compiler must not regroup arithmetic across it."""
        return vector

    @abstractmethod
    def offsets(self, name: str, vector: str) -> str:
        """A statement that names an `ivec`, for `offset_in`."""

    @abstractmethod
    def offset_in(self, name: str, lane: str) -> tuple[str, str]:
        """One lane of those offsets as an index, and the condition that it is not negative."""

    @abstractmethod
    def first_word(self, tensor: Tensor) -> str:
        """The low 32 bits of a tensor's first integer."""

    @abstractmethod
    def read(self, tensor: Tensor, at: str, as_integer: bool) -> str:
        """One value."""

    @abstractmethod
    def load(self, tensor: Tensor, at: str, as_integer: bool, is_aligned: bool) -> str:
        """A vector of `lanes` neighbouring values."""

    @abstractmethod
    def write(self, tensor: Tensor, at: str, value: str) -> str:
        """An expression that writes one value."""

    @abstractmethod
    def store(self, tensor: Tensor, at: str, vector: str, is_aligned: bool) -> str:
        """An expression that writes `lanes` neighbouring values."""

    @abstractmethod
    def copy(self, target: Tensor, to: str, source: Tensor, at: str) -> str:
        """An expression that copies one value's bits."""

    @abstractmethod
    def signature(self, head: str, parameters: Sequence[str], reads_tensors: bool) -> str: ...

    @abstractmethod
    def generated_kernel(
        self,
        generated: Generated,
        templates: Iterable[str],
        constants: Mapping[str, object],
        tensors: Sequence[Tensor],
        group_size: int,
    ) -> Kernel:
        """Of templates that call the generated functions."""

    @abstractmethod
    def whole_kernel(
        self,
        templates: Iterable[str],
        constants: Mapping[str, object],
        parameters: Mapping[str, Tensor],
        written: Collection[str],
        group_size: int,
    ) -> Kernel:
        """Of templates that access their `parameters` themselves, by those names."""

    def launch(self, kernel: Kernel, tensors: Iterable[Tensor], groups: int, group_size: int) -> Launch:
        return Launch(kernel, tuple(tensors), groups, group_size, sizes=self.sizes.values)


def vector_type(is_integer: bool) -> str:
    return "ivec" if is_integer else "vec"
