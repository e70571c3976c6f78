"""The dialect for OpenCL C 1.2. `cl_kernels/include/vectors.h` defines what it writes."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.codegen.dialect import Dialect, Generated, vector_type
from cldnn.kernel_selector.codegen.encodings import EncodingFields, encoding_of
from cldnn.kernel_selector.ir.elements import OVERFLOW_FLAGS, EncodedTensor, Tensor
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import Size

C_TYPES = {
    DType.f32: "float",
    DType.f16: "half",
    DType.bf16: "bfloat",
    DType.i8: "char",
    DType.u8: "uchar",
    DType.i16: "short",
    DType.i32: "int",
    DType.i64: "long",
    DType.bool: "uchar",
    DType.f64: "double",
    DType.i4: "uchar",
    DType.u4: "uchar",
    DType.u16: "ushort",
    DType.u32: "uint",
    DType.u64: "ulong",
}
_UNSIGNED = DType.u16, DType.u32, DType.u64


class OpenclC(Dialect):
    conjunction = " & "
    folded_parameter = "const total* folded"
    around_watched_stores = "Peak peak[1] = {0.0f};", "REPORT_OVERFLOW(*peak);"

    def literal(self, value: float, as_integer: bool = False, as_double: bool = False) -> str:
        """A real is written in hexadecimal, which is exact."""
        if math.isnan(value):
            return "0" if as_integer else "NAN"
        if as_integer:
            extreme = "HIGHEST_INTEGER" if value > 0 else "LOWEST_INTEGER"
            return f"(INTEGER_TYPE){int(value)}" if abs(value) < 2**63 else extreme
        with np.errstate(over="ignore"):
            nearest = float(value if as_double else np.float32(value))
        if math.isinf(nearest):
            return "INFINITY" if nearest > 0 else "-INFINITY"
        return nearest.hex() + "f" * (not as_double)

    def splat(self, scalar: str, is_integer: bool) -> str:
        return f"({vector_type(is_integer)})({scalar})"

    def variable(self, name: str, vector: str, is_integer: bool) -> str:
        return f"const {vector_type(is_integer)} {name} = {vector};"

    def offsets(self, name: str, vector: str) -> str:
        return f"const ivec_lanes {name} = {{{vector}}};"

    def offset_in(self, name: str, lane: str) -> tuple[str, str]:
        return f"(uint){name}.at[{lane}]", f"({name}.at[{lane}] >= 0)"

    def first_word(self, tensor: Tensor) -> str:
        return f"(uint){tensor.name}[0]"

    def read(self, tensor: Tensor, at: str, as_integer: bool) -> str:
        if tensor.needs_decoding:
            return f"read_encoded({_decoding(tensor)}, {at})"
        return f"read_{'integer_' * as_integer}{c_type(tensor)}({tensor.name}, {at})"

    def load(self, tensor: Tensor, at: str, as_integer: bool, is_aligned: bool) -> str:
        if tensor.needs_decoding:
            return f"load_encoded({_decoding(tensor)}, {at}, lanes, {str(is_aligned).lower()})"
        return f"load_{'integer_' * as_integer}{c_type(tensor)}({_place(tensor, at, is_aligned)})"

    def write(self, tensor: Tensor, at: str, value: str) -> str:
        return f"write_{c_type(tensor)}({tensor.name}, {at}, {value})"

    def store(self, tensor: Tensor, at: str, vector: str, is_aligned: bool) -> str:
        return f"store_{c_type(tensor)}({_place(tensor, at, is_aligned)}, {vector})"

    def copy(self, target: Tensor, to: str, source: Tensor, at: str) -> str:
        return f"{target.name}[{to}] = {source.name}[{at}]"

    def signature(self, head: str, parameters: Sequence[str], reads_tensors: bool) -> str:
        return f"INLINE {head}({', '.join([*['TENSOR_PARAMETERS'] * reads_tensors, *parameters])})"

    def generated_kernel(
        self,
        generated: Generated,
        templates: Iterable[str],
        constants: Mapping[str, object],
        tensors: Sequence[Tensor],
        group_size: int,
    ) -> Kernel:
        texts = [*map(cl_kernels.read, templates)]
        if generated.problem.has_doubles:  # That header declares the functions of floats only.
            return Kernel(self.source_around(generated, texts, constants, tensors, group_size))
        source = self.source_around(generated, texts, constants, tensors, group_size, ["include/builtins.h"])
        return Kernel(source, frozenset({Need.declared_builtins}), may_chain=True)

    def source_around(
        self,
        generated: Generated,
        texts: Iterable[str],
        constants: Mapping[str, object],
        tensors: Sequence[Tensor],
        group_size: int,
        declarations: Iterable[str] = (),
    ) -> str:
        """The kernel in `texts`, after the headers and the generated functions."""
        problem = generated.problem
        written = {tensor.name for tensor in (*problem.written, OVERFLOW_FLAGS)}
        macros = {
            "WIDTH": generated.width,
            "HAS_SHORT_LOOP": int(generated.has_short_loop),
            "GROUP_SIZE": group_size,
            "INTEGER_BITS": 64 if problem.integer_dtype == DType.i64 else 32,
            "TOTALS_ARE_INTEGERS": int(problem.folds_integers),
            **constants,
            "TENSOR_PARAMETERS": ", ".join(_parameter(tensor, tensor.name in written) for tensor in tensors),
            "TENSORS": ", ".join(tensor.name for tensor in tensors),
        }
        headers = [
            *declarations,
            *["include/doubles.h"] * problem.has_doubles,
            "include/vectors.h",
            "include/elementary.h",
            "include/functions.h",
            "include/integers.h",
            *["include/unsigned.h"] * any(tensor.dtype in _UNSIGNED for tensor in tensors),
            *["include/bfloats.h"] * any(tensor.dtype == DType.bf16 for tensor in tensors),
            *["include/encodings.h"] * any(isinstance(tensor, EncodedTensor) for tensor in tensors),
            *["include/overflow.h"] * problem.checks_overflow,
        ]
        head = self._defining(macros)
        return "\n\n".join([head, *map(cl_kernels.read, headers), *generated.functions, *texts])

    def whole_kernel(
        self,
        templates: Iterable[str],
        constants: Mapping[str, object],
        parameters: Mapping[str, Tensor],
        written: Collection[str],
        group_size: int,
    ) -> Kernel:
        """The templates list their own parameters, and end them with `SIZE_PARAMETER`."""
        head = self._defining({"GROUP_SIZE": group_size, **constants})
        head += "" if self.sizes.values else "\n#define SIZE_PARAMETER"
        return Kernel("\n\n".join([head, *map(cl_kernels.read, templates)]))

    def _defining(self, macros: Mapping[str, object]) -> str:
        """The head of a kernel's source. No size may be numbered after this."""
        texts = {name: self._constant(value) for name, value in macros.items()}
        if not self.sizes.values:
            return cl_kernels.defining(texts)
        texts |= {"SIZE_COUNT": len(self.sizes.values)}
        if "TENSORS" in texts:
            texts["TENSOR_PARAMETERS"] = f"{texts['TENSOR_PARAMETERS']}, Sizes sizes"
            texts["TENSORS"] = f"{texts['TENSORS']}, sizes"
        return "\n\n".join([cl_kernels.defining(texts), cl_kernels.read("include/sizes.h")])

    def _constant(self, value: object) -> object:
        match value:
            case bool():
                return int(value)
            case Size():
                return self.sizes.unsigned(value)
            case float():
                return self.literal(value)
            case Tensor():
                return value.name
            case EncodingFields():
                return _encoding(value)
        return value


def c_type(tensor: Tensor) -> str:
    return C_TYPES[tensor.dtype]


def _parameter(tensor: Tensor, is_written: bool) -> str:
    if tensor.by_value:
        return f"{c_type(tensor)} {tensor.name}"
    return f"{'' if is_written else 'const '}__global {c_type(tensor)}* restrict {tensor.name}"


def _place(tensor: Tensor, at: str, is_aligned: bool) -> str:
    return f"{tensor.name} + ({at}), lanes, {str(is_aligned).lower()}"


def _decoding(tensor: Tensor) -> str:
    assert isinstance(tensor, EncodedTensor)
    return f"(Planes){tensor.name}, {_encoding(encoding_of(tensor))}"


def _encoding(fields: EncodingFields) -> str:
    return f"((Encoding){{{', '.join(map(str, fields))}}})"
