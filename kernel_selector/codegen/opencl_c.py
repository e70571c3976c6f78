"""Assembles a kernel's source: macros, headers, functions generated for the problem, and a template."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from cldnn import cl_kernels
from cldnn.kernel_selector.codegen.addressing import Addressing
from cldnn.kernel_selector.codegen.emitter import Emitter, c_type, literal
from cldnn.kernel_selector.codegen.size_arguments import SizeArguments
from cldnn.kernel_selector.ir.elements import (
    OVERFLOW_FLAGS,
    OVERFLOW_SLOT,
    Bound,
    Element,
    EncodedTensor,
    Tensor,
)
from cldnn.kernel_selector.ir.indexing import Axes, extent
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.kernel_selector.plan import Launch, Plan
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import typical
from cldnn.primitives.expr.expression import Expr

_IDENTITIES = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf}
_UNSIGNED = DType.u16, DType.u32, DType.u64


class KernelSource:
    """Each `define_*` method generates a C function that the template calls. `plan` joins them to it.

    `variables` gives the axes behind each of the template's flat loop variables. In the methods, `variables`
    lists a function's parameters, and `along` names the one that vectors run along.
    """

    def __init__(
        self, problem: Problem, variables: Mapping[str, Axes], width: int, loads_eagerly: bool = False
    ) -> None:
        """`loads_eagerly` reads padding without a branch, so that a GPU can have many loads in flight."""
        self._problem = problem
        self._loads_eagerly = loads_eagerly
        self._addressing = Addressing(variables, width, SizeArguments())
        self._functions: list[str] = []
        self._has_short_loop = False

    def use_variables(self, variables: Mapping[str, Axes]) -> None:
        """Changes the flat variables for the functions that are defined after this call."""
        self._addressing = replace(self._addressing, variables=variables)

    def define_terms(self, along: str) -> None:
        """Defines `term(...)`, which computes one term of a fold, and also `identity` and `combine`."""
        is_integer, folds = self._problem.folds_integers, self._problem.folds
        terms = []
        for fold in folds:
            emitter = self._emitter(along)
            value = emitter.text(fold.term, is_integer)
            terms.append([*emitter.lines, f"return {value};"])
        others = "uint lanes, int fold, const total* folded"
        self._define("total term", self._addressing.variables, others, _by_fold(terms))
        self.define_combinations()

    def define_combinations(self) -> None:
        """Defines `identity(fold)` and `combine(fold, x, y)`."""
        is_integer, folds = self._problem.folds_integers, self._problem.folds
        identities = ([f"return {literal(_IDENTITIES[fold.combine], is_integer)};"] for fold in folds)
        combinations = (
            [f"return {'integer' if is_integer else 'op'}_{fold.combine}(x, y);"] for fold in folds
        )
        self._function("total identity(int fold)", _by_fold(identities))
        self._function("total combine(int fold, total x, total y)", _by_fold(combinations))

    def define_finish(self, variables: str, along: str, reports_later: bool = False) -> None:
        """Defines `finish(...)`, which runs the epilogue and the stores.

        With `reports_later`, the kernel passes in a `Peak` (see `overflow.h`), and reports it once at its
        end.
        """
        emitter = self._emitter(along)
        emitter.store(self._problem.stores)
        others, body = "uint lanes, const total* folded", emitter.lines
        if reports_later:
            others += ", float* peak"
        elif self._problem.checks_overflow:
            body = ["Peak peak[1] = {0.0f};", *body, "REPORT_OVERFLOW(*peak);"]
        self._define("void finish", variables.split(), others, body)

    def define_load(self, name: str, element: Element, variables: str, along: str) -> None:
        """Defines `name(...)`, which loads a vector of `element`."""
        emitter = self._emitter(along)
        value = emitter.text(element, self._problem.folds_integers)
        self._define(f"total {name}", variables.split(), "uint lanes", [*emitter.lines, f"return {value};"])

    def define_value(self, name: str, expr: Expr, variables: str, along: str) -> None:
        """Defines `name(...)`, which computes `expr` as a real vector from the results of the folds."""
        emitter = self._emitter(along)
        value = emitter.text(expr, as_integer=False)
        body = [*emitter.lines, f"return {value};"]
        self._define(f"vec {name}", variables.split(), "uint lanes, const total* folded", body)

    def define_pointer(self, name: str, element: Element, variables: str, outside: Tensor | None) -> None:
        """Defines `name(...)`, which returns the element's address, or `outside` if it is out of bounds."""
        pointer = f"{element.tensor.name} + ({self._addressing.index(element.address)})"
        if outside is not None:
            pointer = f"({' & '.join(self._addressing.checks(element.bounds))}) ? {pointer} : {outside.name}"
        self._define(
            f"const __global {c_type(element.tensor)}* {name}", variables.split(), "", [f"return {pointer};"]
        )

    def define_prefetch(self, variables: str) -> None:
        """Defines `prefetch_stores(...)`, which prefetches the large tensors that `finish` will access."""
        counts = {
            element: typical(math.prod(element.tensor.shape)) for element in self._problem.store_elements
        }
        largest = max(counts[store.target] for store in self._problem.stores)
        accessed = (element for element, count in counts.items() if count >= largest and not element.bounds)
        body = [f"PREFETCH({e.tensor.name} + ({self._addressing.index(e.address)}));" for e in accessed]
        self._define("void prefetch_stores", variables.split(), "", list(dict.fromkeys(body)))

    def define_check(self, name: str, bounds: tuple[Bound, ...], variables: str) -> None:
        """Defines `name(...)`, which returns whether all of `bounds` hold."""
        checks = " & ".join(self._addressing.checks(bounds)) or "true"
        self._define(f"bool {name}", variables.split(), "", [f"return {checks};"])

    def plan(
        self,
        files: Iterable[str],
        constants: Mapping[str, object],
        groups: int,
        group_size: int,
        tensors: tuple[Tensor, ...] | None = None,
        registers: int = 0,
        needs: Iterable[Need] = (),
        groups_per_unit: int = 0,
    ) -> Plan:
        """One launch of a template in `cl_kernels/`. `files` are its headers, and then the template.

        A constant that is a symbolic size is read at run time. It cannot size an array, or stand in `#if`.
        """
        texts, builtins = map(cl_kernels.read, files), ("include/builtins.h",)
        if self._problem.has_doubles:  # That header declares the functions of floats only.
            return self.plan_texts(texts, constants, groups, group_size, tensors)
        [launch] = self.plan_texts(texts, constants, groups, group_size, tensors, builtins).launches
        kernel = Kernel(
            launch.kernel.source, frozenset({*needs, Need.declared_builtins}), groups_per_unit, True
        )
        return Plan((replace(launch, kernel=kernel, registers=registers),))

    def plan_texts(
        self,
        texts: Iterable[str],
        constants: Mapping[str, object],
        groups: int,
        group_size: int,
        tensors: tuple[Tensor, ...] | None = None,
        declarations: tuple[str, ...] = (),
    ) -> Plan:
        """One launch of the kernel in `texts`, which follow the generated functions in the source."""
        checks_overflow = self._problem.checks_overflow
        tensors = (tensors or self._problem.tensors) + (OVERFLOW_FLAGS, OVERFLOW_SLOT) * checks_overflow
        written = {tensor.name for tensor in (*self._problem.written, OVERFLOW_FLAGS)}
        parameters = (_parameter(tensor, tensor.name in written) for tensor in tensors)
        macros = {
            "WIDTH": self._addressing.width,
            "HAS_SHORT_LOOP": int(self._has_short_loop),
            "GROUP_SIZE": group_size,
            "INTEGER_BITS": 64 if self._problem.integer_dtype == DType.i64 else 32,
            "TOTALS_ARE_INTEGERS": int(self._problem.folds_integers),
            **constants,
            "TENSOR_PARAMETERS": ", ".join(parameters),
            "TENSORS": ", ".join(tensor.name for tensor in tensors),
        }
        sections = [
            self._addressing.sizes.defining(macros),
            *map(
                cl_kernels.read,
                (
                    *declarations,
                    *["include/doubles.h"] * self._problem.has_doubles,
                    "include/vectors.h",
                    "include/elementary.h",
                    "include/functions.h",
                    "include/integers.h",
                ),
            ),
            *[cl_kernels.read("include/unsigned.h")] * any(tensor.dtype in _UNSIGNED for tensor in tensors),
            *[cl_kernels.read("include/bfloats.h")] * any(tensor.dtype == DType.bf16 for tensor in tensors),
            *[cl_kernels.read("include/encodings.h")] * any(isinstance(x, EncodedTensor) for x in tensors),
            *[cl_kernels.read("include/overflow.h")] * checks_overflow,
            *self._functions,
            *texts,
        ]
        kernel = Kernel("\n\n".join(sections))
        return Plan((Launch(kernel, tensors, groups, group_size, sizes=self._addressing.sizes.values),))

    def _emitter(self, along: str) -> Emitter:
        self._has_short_loop |= has_short_loop(self._addressing.variables[along], self._addressing.width)
        return Emitter(self._addressing, along, self._problem, self._loads_eagerly)

    def _define(self, head: str, variables: Iterable[str], others: str, body: list[str]) -> None:
        parameters = ["TENSOR_PARAMETERS", *(f"uint {name}" for name in variables), others]
        self._function(f"{head}({', '.join(filter(None, parameters))})", body)

    def _function(self, signature: str, body: list[str]) -> None:
        self._functions.append("\n".join([f"INLINE {signature} {{", *_indented(body), "}"]))


def has_short_loop(axes: Axes, width: int) -> bool:
    """Whether the last vector along `axes` is partial, and too wide for a loop over its lanes to unroll."""
    return width > 4 and extent(axes) % width != 0


def _parameter(tensor: Tensor, is_written: bool) -> str:
    if tensor.by_value:
        return f"{c_type(tensor)} {tensor.name}"
    return f"{'' if is_written else 'const '}__global {c_type(tensor)}* restrict {tensor.name}"


def _by_fold(bodies: Iterable[list[str]]) -> list[str]:
    cases = ([f"if (fold == {position}) {{", *_indented(body), "}"] for position, body in enumerate(bodies))
    return [*(line for case in cases for line in case), "return 0;"]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
