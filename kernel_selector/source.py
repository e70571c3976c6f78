"""Writes the part of a kernel that depends on the problem: its addressing, terms and stores.

A kernel names a few flat variables, each counting through a group of the problem's axes. Arithmetic
on them is unsigned, so a negative index wraps and one comparison checks both ends of a bound.
"""

import math
from collections.abc import Mapping

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.indexing import Axes, Bound, Element, Index, Position, Tensor, Uniform, extent
from cldnn.kernel_selector.plan import Launch, Plan
from cldnn.kernel_selector.problems import Folded, Problem, Store
from cldnn.primitives.dtypes import DType
from cldnn.primitives.expression import Call, Expr, Number

C_TYPES = {
    DType.f32: "float",
    DType.f16: "half",
    DType.i8: "char",
    DType.u8: "uchar",
    DType.i16: "short",
    DType.i32: "int",
    DType.i64: "long",
    DType.bool: "uchar",
}


class KernelSource:
    def __init__(self, problem: Problem, variables: Mapping[str, Axes], width: int) -> None:
        self._problem = problem
        self._variables = variables
        self._width = width
        self._functions: list[str] = []

    def define_terms(self, along: str) -> None:
        """`term(fold, ...)` and `combines_by_max(fold)`."""
        body = []
        for position, fold in enumerate(self._problem.folds):
            lines, [value] = self._statements([fold.term], along)
            body += [
                f"if (fold == {position}) {{",
                *(f"    {line}" for line in lines),
                f"    return {value};",
                "}",
            ]
        self._define(
            "vec term", self._variables, "uint lanes, int fold, const vec* folded", [*body, "return 0;"]
        )
        by_max = [f"fold == {i}" for i, fold in enumerate(self._problem.folds) if fold.combine == "max"]
        self._functions.append(
            f"INLINE bool combines_by_max(int fold) {{ return {' || '.join(by_max) or 0}; }}"
        )

    def define_finish(self, variables: str, along: str) -> None:
        """`finish(...)`: the epilogue and the stores. Every read comes before the first write."""
        stores = self._problem.stores
        lines, values = self._statements([store.value for store in stores], along)
        lines += [self._store(store, value, along) for store, value in zip(stores, values, strict=True)]
        self._define("void finish", variables.split(), "uint lanes, const vec* folded", lines)

    def define_load(self, name: str, element: Element, variables: str, along: str) -> None:
        lines, [value] = self._statements([element], along)
        self._define(f"vec {name}", variables.split(), "uint lanes", [*lines, f"return {value};"])

    def define_pointer(self, name: str, element: Element, variables: str, outside: Tensor | None) -> None:
        """`name(...)`: the element's address, or that of `outside` where it is out of bounds."""
        pointer = f"{element.tensor.name} + ({self._index(element.address)})"
        if outside is not None:
            pointer = f"{self._inside(element.bounds)} ? {pointer} : {outside.name}"
        self._define(
            f"const __global {c_type(element.tensor)}* {name}", variables.split(), "", [f"return {pointer};"]
        )

    def plan(
        self,
        file: str,
        constants: Mapping[str, object],
        groups: int,
        group_size: int,
        tensors: tuple[Tensor, ...] | None = None,
    ) -> Plan:
        tensors = tensors or self._problem.tensors
        written = {store.target.tensor for store in self._problem.stores}
        parameters = (
            f"{'' if t in written else 'const '}__global {c_type(t)}* restrict {t.name}" for t in tensors
        )
        macros = {
            "WIDTH": self._width,
            "GROUP_SIZE": group_size,
            **constants,
            "TENSOR_PARAMETERS": ", ".join(parameters),
            "TENSORS": ", ".join(tensor.name for tensor in tensors),
        }
        sections = [
            "\n".join(f"#define {name} {value}" for name, value in macros.items()),
            cl_kernels.read("vectors.h"),
            cl_kernels.read("functions.h"),
            *self._functions,
            cl_kernels.read(file),
        ]
        return Plan((Launch("\n\n".join(sections), tensors, groups, group_size),))

    def _define(
        self, head: str, variables: Mapping[str, Axes] | list[str], others: str, body: list[str]
    ) -> None:
        parameters = ["TENSOR_PARAMETERS", *(f"uint {name}" for name in variables), others]
        lines = [
            f"INLINE {head}({', '.join(filter(None, parameters))}) {{",
            *(f"    {line}" for line in body),
            "}",
        ]
        self._functions.append("\n".join(lines))

    def _statements(self, expressions: list[Expr], along: str) -> tuple[list[str], list[str]]:
        """Statements that compute each distinct subexpression once, and the names of the results."""
        lines: list[str] = []
        names: dict[Expr, str] = {}

        def name_of(expr: Expr) -> str:
            if isinstance(expr, Number):
                return f"(vec)({literal(expr.value)})"
            if isinstance(expr, Folded):
                return f"folded[{expr.position}]"
            if expr not in names:
                if isinstance(expr, Call):
                    value = f"op_{expr.function}({', '.join(map(name_of, expr.arguments))})"
                    lines.append(f"const vec v{len(names)} = {value};")
                else:
                    assert isinstance(expr, Element | Position | Uniform)
                    lines.append(self._load(f"v{len(names)}", expr, along))
                names[expr] = f"v{len(names)}"
            return names[expr]

        return lines, [name_of(expression) for expression in expressions]

    def _load(self, name: str, leaf: Element | Position | Uniform, along: str) -> str:
        index = leaf if isinstance(leaf, Element) else leaf.index
        stride = 0 if self._width == 1 else index.lane_stride(self._variables[along], self._width)
        if stride == 0:
            return f"const vec {name} = (vec)({self._scalar(leaf, None)});"
        if stride == 1 and isinstance(leaf, Element):
            vector = f"load_{c_type(leaf.tensor)}({self._place(leaf, along)})"
            if leaf.bounds:
                vector = f"{self._inside(leaf.bounds)} ? {vector} : (vec)({literal(leaf.fill)})"
            return f"const vec {name} = {vector};"
        return f"GATHER({name}, lanes, {self._scalar(leaf, along)});"

    def _scalar(self, leaf: Element | Position | Uniform, lane: str | None) -> str:
        if isinstance(leaf, Position):
            return f"(float)as_int({self._index(leaf.index, lane)})"
        if isinstance(leaf, Uniform):
            return f"uniform_noise({leaf.seed}u, {leaf.run.tensor.name}[0], {self._index(leaf.index, lane)})"
        place = f"{leaf.tensor.name}, {self._index(leaf.address, lane)}"
        if leaf.origin:
            value = f"read_index({place}, {self._index(leaf.origin, lane)})"
        else:
            value = f"read_{c_type(leaf.tensor)}({place})"
        return f"{self._inside(leaf.bounds, lane)} ? {value} : {literal(leaf.fill)}" if leaf.bounds else value

    def _store(self, store: Store, value: str, along: str) -> str:
        target, tensor = store.target, store.target.tensor
        if self._width > 1 and target.lane_stride(self._variables[along], self._width) == 1:
            return f"store_{c_type(tensor)}({self._place(target, along)}, {value});"
        place = f"{tensor.name}, {self._index(target.address, along)}"
        if target.origin:
            origin = self._index(target.origin, along)
            return f"SCATTER({value}, lanes, write_index({place}, {origin}, lane_value))"
        return f"SCATTER({value}, lanes, write_{c_type(tensor)}({place}, lane_value))"

    def _place(self, element: Element, along: str) -> str:
        """The arguments of a vector access: where, how many lanes, and whether it is aligned."""
        address = element.address
        runs = {name: address.runs(axes) for name, axes in self._variables.items()}
        del runs[along][0]
        steps = (address.constant, *(stride for group in runs.values() for _, stride in group))
        aligned = math.gcd(*steps) % self._width == 0
        return f"{element.tensor.name} + ({self._index(address)}), lanes, {str(aligned).lower()}"

    def _inside(self, bounds: tuple[Bound, ...], lane: str | None = None) -> str:
        return f"({' & '.join(f'({self._index(bound.index, lane)} < {bound.limit}u)' for bound in bounds)})"

    def _index(self, index: Index, lane: str | None = None) -> str:
        """`index` in the flat variables. `lane` names one that is offset by the lane's number."""
        terms = []
        for name, axes in self._variables.items():
            below = 1
            for length, stride in index.runs(axes):
                text = f"({name} + lane)" if name == lane else name
                text += f" / {below}u" if below > 1 else ""
                below *= length
                text += f" % {length}u" if below < extent(axes) else ""
                text += f" * {abs(stride)}u" if abs(stride) != 1 else ""
                if stride:
                    terms.append(f"{'+' if stride > 0 else '-'} {text}")
        if index.constant or not terms:
            terms.append(f"{'-' if index.constant < 0 else '+'} {abs(index.constant)}u")
        # A leading minus would bind tighter than a division.
        return " ".join(["0u", *terms]).removeprefix("0u + ")


def c_type(tensor: Tensor) -> str:
    return C_TYPES[tensor.dtype]


def literal(value: float) -> str:
    """The nearest f32, bit for bit and in any locale."""
    with np.errstate(over="ignore"):
        nearest = float(np.float32(value))
    if math.isinf(nearest):
        return "INFINITY" if nearest > 0 else "-INFINITY"
    return f"{nearest.hex()}f"
