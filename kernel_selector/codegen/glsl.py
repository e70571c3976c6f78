"""The dialect for GLSL ES 3.10. The headers in `cl_kernels/glsl/` define what it writes.

GLSL has no pointers. Each tensor is a buffer of 32-bit words, with functions of its own name that access it.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from string import Template

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.codegen.dialect import Dialect, Generated, vector_type
from cldnn.kernel_selector.codegen.encodings import EncodingFields, encoding_of
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import OVERFLOW_FLAGS, EncodedTensor, Tensor
from cldnn.kernel_selector.kernel import Kernel, Spill
from cldnn.primitives.core.dtypes import LONG_INTEGERS, DType
from cldnn.primitives.core.sizes import Size, typical

_FLOATS = DType.f32, DType.f16, DType.bf16
_SIGNED = DType.i8, DType.i16, DType.i32, DType.i64
_SUFFIXES = {".cl": ".comp", ".h": ".glsl"}
_LEAST_FOLDED = 3
"""Attention passes so many results, though it states no folds."""
_LAUNCH_WORDS = 2
"""`launch` holds the first group's number and a zero. Scalar arguments follow, then where spills start."""


class Glsl(Dialect):
    conjunction = " && "
    folded_parameter = "Folded folded"
    around_watched_stores = "float peak = 0.0;", "REPORT_OVERFLOW(peak);"
    waits_in_branches = True

    def __init__(self, device: DeviceDescription) -> None:
        super().__init__()
        self._device = device
        self._by_vector: set[str] = set()
        self._by_word: set[str] = set()

    def literal(self, value: float, as_integer: bool = False, as_double: bool = False) -> str:
        if as_integer:
            if abs(value) >= 2**63:
                return "HIGHEST_INTEGER" if value > 0 else "LOWEST_INTEGER"
            high, low = divmod(0 if math.isnan(value) else int(value) % 2**64, 2**32)
            return f"INTEGER_OF({low}u, {high}u)"
        with np.errstate(over="ignore"):
            nearest = float(np.float32(value))
        if math.isfinite(nearest):
            return f"{nearest:.9e}"
        return "NAN" if math.isnan(nearest) else "INFINITY" if nearest > 0 else "-INFINITY"

    def splat(self, scalar: str, is_integer: bool) -> str:
        return f"splat({scalar})"

    def variable(self, name: str, vector: str, is_integer: bool) -> str:
        return f"{vector_type(is_integer)} {name} = {vector};"

    def index_or_start(self, condition: str, at: str) -> str:
        return f"({at}) * uint({condition})"

    def chosen(self, condition: str, value: str, otherwise: str) -> str:
        return f"selected({condition}, {value}, {otherwise})"

    def rounded(self, vector: str) -> str:
        """Otherwise NVIDIA's takes `(x - 1e38) + y` for `(x + y) - 1e38`, and `precise` needs ES 3.2."""
        return f"opaque({vector})"

    def offsets(self, name: str, vector: str) -> str:
        return self.variable(name, vector, is_integer=True)

    def offset_in(self, name: str, lane: str) -> tuple[str, str]:
        offset = f"low_word(lane_of({name}, uint({lane})))"
        return offset, f"(int({offset}) >= 0)"

    def first_word(self, tensor: Tensor) -> str:
        return f"low_word({self.read(tensor, '0u', as_integer=True)})"

    def read(self, tensor: Tensor, at: str, as_integer: bool) -> str:
        self._by_word.add(tensor.name)
        if tensor.needs_decoding:
            return f"{tensor.name}_decoded({at})"
        return _decoded(f"{tensor.name}_read({at})", tensor.dtype, as_integer)

    def load(self, tensor: Tensor, at: str, as_integer: bool, is_aligned: bool) -> str:
        place = self._place(tensor, at, is_aligned)
        if tensor.needs_decoding:
            return f"{tensor.name}_decoded({place})"
        return _decoded(f"{tensor.name}_load({place})", tensor.dtype, as_integer)

    def write(self, tensor: Tensor, at: str, value: str) -> str:
        self._by_word.add(tensor.name)
        return f"{tensor.name}_write({at}, {_encoded(value, tensor.dtype)})"

    def store(self, tensor: Tensor, at: str, vector: str, is_aligned: bool) -> str:
        return f"{tensor.name}_store({self._place(tensor, at, is_aligned)}, {_encoded(vector, tensor.dtype)})"

    def copy(self, target: Tensor, to: str, source: Tensor, at: str) -> str:
        return f"{target.name}_write({to}, {source.name}_read({at}))"

    def signature(self, head: str, parameters: Sequence[str], reads_tensors: bool) -> str:
        return f"{head}({', '.join(parameters)})"

    def generated_kernel(
        self,
        generated: Generated,
        templates: Iterable[str],
        constants: Mapping[str, object],
        tensors: Sequence[Tensor],
        group_size: int,
    ) -> Kernel:
        assert generated.width in (1, 4)
        problem, folds = generated.problem, range(len(generated.problem.folds))
        macros = {
            "HAS_VECTORS": generated.width > 1,
            "HAS_LONGS": problem.integer_dtype == DType.i64,
            "TOTALS_ARE_INTEGERS": problem.folds_integers,
            "WIDTH": generated.width,
            "FOLDED_COUNT": max(len(folds), _LEAST_FOLDED),
            "EACH_FOLD(statement)": " ".join(f"{{ const int fold = {x}; statement; }}" for x in folds),
            **constants,
        }
        texts = [
            _template("functions.h"),
            *[_template("overflow.h")] * problem.checks_overflow,
            *generated.functions,
            *map(_template, templates),
        ]
        written = {tensor.name for tensor in (*problem.written, OVERFLOW_FLAGS)}
        return self._kernel(macros, {tensor.name: tensor for tensor in tensors}, written, texts, group_size)

    def whole_kernel(
        self,
        templates: Iterable[str],
        constants: Mapping[str, object],
        parameters: Mapping[str, Tensor],
        written: Collection[str],
        group_size: int,
    ) -> Kernel:
        """`NAME(at)` is a parameter's value: a float or an integer, as its dtype says."""
        has_longs = any(tensor.dtype in LONG_INTEGERS for tensor in parameters.values())
        values = {
            f"{name}(at)": _decoded(f"{name}_read(at)", tensor.dtype, tensor.dtype not in _FLOATS)
            for name, tensor in parameters.items()
        }
        macros = {"HAS_LONGS": has_longs, "WIDTH": 1, **values, **constants}
        return self._kernel(macros, parameters, written, [*map(_template, templates)], group_size)

    def _kernel(
        self,
        macros: Mapping[str, object],
        parameters: Mapping[str, Tensor],
        written: Collection[str],
        texts: Sequence[str],
        group_size: int,
    ) -> Kernel:
        scalars = [name for name, tensor in parameters.items() if tensor.by_value]
        buffers = {name: tensor for name, tensor in parameters.items() if not tensor.by_value}
        spilled = self._spilled(buffers)
        words = {name: f"launch[{at}]" for at, name in enumerate([*scalars, *spilled], _LAUNCH_WORDS)}
        spills = tuple(self._spill([*parameters].index(x), buffers[x], x in written) for x in spilled)
        defined = {name: self._constant(value) for name, value in macros.items() if value is not False}
        defined |= {"GROUP_SIZE": f"{group_size}u", "LAUNCH_WORDS": str(_LAUNCH_WORDS + len(words))}
        defined |= {name: words[name] for name in scalars}
        defined |= {"SIZE_COUNT": str(len(self.sizes.values))} if self.sizes.values else {}
        defined |= {"CUTS_LOOPS": ""} if self._device.max_loop_turns else {}
        defined |= {} if self._device.driver.startswith("OpenGL ES 3.2") else {"NEEDS_FENCE": ""}
        aliases = {name: value for name, value in macros.items() if isinstance(value, Tensor)}
        self._by_word.update(spilled, (tensor.name for tensor in aliases.values()))
        sections = [
            f"layout(local_size_x = {group_size}) in;",
            cl_kernels.defining(defined),
            *map(_template, ("vectors.h", "storage.h")),
            *[_template("encodings.h")] * any(isinstance(x, EncodedTensor) for x in buffers.values()),
            "\n".join(self._bindings(buffers, written, spilled)),
            *(self._access(name, name, x, name in written, words.get(name)) for name, x in buffers.items()),
            *(
                self._access(name, x.name, x, x.name in written, words.get(x.name))
                for name, x in aliases.items()
            ),
            *texts,
            _template("main.h"),
        ]
        return Kernel(cl_kernels.shader(*sections), spills=spills)

    def _spilled(self, buffers: Mapping[str, Tensor]) -> list[str]:
        """The smallest ones, if there are too few bindings. The flags may lie far into another's buffer."""
        excess = len(buffers) - self._device.max_pointers
        movable = (name for name in buffers if name != OVERFLOW_FLAGS.name)
        by_size = sorted(movable, key=lambda name: typical(buffers[name].nbytes))
        return by_size[: excess + 1] if excess > 0 else []

    def _spill(self, position: int, tensor: Tensor, is_written: bool) -> Spill:
        if isinstance(tensor.nbytes, Size):
            return Spill(position, is_written, size_slot=self.sizes.slot_of(tensor.nbytes))
        return Spill(position, is_written, tensor.nbytes)

    def _bindings(
        self, buffers: Iterable[str], written: Collection[str], spilled: Sequence[str]
    ) -> Iterator[str]:
        own = [name for name in buffers if name not in spilled]
        for binding, name in enumerate([*own, *["spilled"] * bool(spilled)]):
            access = "" if name in written or name not in own else "readonly "
            kind = "uvec4" if self._is_of_quads(name) else "uint"
            yield f"layout(std430, binding = {binding}) {access}buffer Of_{name} {{ {kind} {name}_data[]; }};"

    def _access(self, name: str, buffer: str, tensor: Tensor, is_written: bool, start: str | None) -> str:
        """The functions whose names begin with `name`. A spilled tensor has a `start` in the last binding."""
        fields = {
            "name": name,
            "data": f"spilled_data[{start} + (at)]" if start else f"{buffer}_data[at]",
            "bits": 8 * tensor.dtype.itemsize,
            "is_of_quads": int(self._is_of_quads(buffer)),
            "is_written": int(is_written),
        }
        text = _template("tensor.h")
        if isinstance(tensor, EncodedTensor):
            fields["encoding"] = self._constant(encoding_of(tensor))
            text += _template("encoded_tensor.h")
        return Template(text).substitute(fields)

    def _is_of_quads(self, name: str) -> bool:
        return name in self._by_vector and name not in self._by_word

    def _place(self, tensor: Tensor, at: str, is_aligned: bool) -> str:
        is_quad = is_aligned and tensor.dtype.itemsize == 4 and not isinstance(tensor, EncodedTensor)
        (self._by_vector if is_quad else self._by_word).add(tensor.name)
        return f"{at}, lanes, {str(is_aligned).lower()}"

    def _constant(self, value: object) -> str:
        """GLSL converts nothing by itself, so every whole number is a `uint`. A bool is for `#ifdef`."""
        match value:
            case int() | Size():
                return self.sizes.unsigned(value)
            case float():
                return self.literal(value)
            case Tensor():
                return value.name
            case EncodingFields():
                return f"Encoding({', '.join(map(self._constant, value))})"
        return str(value)


def _template(name: str) -> str:
    path = PurePosixPath(name)
    return cl_kernels.read(f"glsl/{path.stem}{_SUFFIXES[path.suffix]}")


def _decoded(bits: str, dtype: DType, as_integer: bool) -> str:
    """The value of one element's bits, or a vector of those."""
    if dtype in _FLOATS:
        return f"from_{dtype}({bits})"
    if dtype.itemsize < 8:
        bits = f"from_signed({bits}, {8 * dtype.itemsize})" if dtype in _SIGNED else f"from_unsigned({bits})"
    return bits if as_integer else f"to_real({bits})"


def _encoded(value: str, dtype: DType) -> str:
    if dtype in _FLOATS:
        return f"to_{dtype}({value})"
    return value if dtype.itemsize == 8 else f"low_word({value})"
