"""Assembles a kernel's source: macros, headers, functions generated for the problem, and a template."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat

from cldnn.kernel_selector.codegen.addressing import Addressing
from cldnn.kernel_selector.codegen.dialect import Dialect, Generated
from cldnn.kernel_selector.codegen.emitter import Emitter
from cldnn.kernel_selector.codegen.opencl_c import OpenclC, c_type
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
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import ALL_FLOATS
from cldnn.primitives.core.sizes import is_symbolic, typical
from cldnn.primitives.expr.expression import Expr, number

_IDENTITIES = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf}


class KernelSource:
    """Each `define_*` method generates a function that the template calls. `plan` joins them to it.

    `variables` gives the axes behind each of the template's flat loop variables. In the methods, `variables`
    lists a function's parameters, and `along` names the one that vectors run along. Pointers and prefetches
    exist only in OpenCL C.
    """

    def __init__(
        self,
        problem: Problem,
        variables: Mapping[str, Axes],
        width: int,
        dialect: Dialect | None = None,
        loads_eagerly: bool = False,
    ) -> None:
        """The dialect is OpenCL C by default.

        `loads_eagerly` reads padding without a branch, so that a GPU can have many loads in flight.
        """
        self._problem, self._dialect = problem, dialect or OpenclC()
        self._loads_eagerly = loads_eagerly
        self._addressing = Addressing(variables, width, self._dialect)
        self._functions: list[str] = []
        self._has_short_loop = False
        self._loaded_ahead: list[Element] = []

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
        others = f"uint lanes, int fold, {self._dialect.folded_parameter}"
        self._define("total term", self._addressing.variables, others, self._by_fold(terms))
        self.define_combinations()

    def define_combinations(self) -> None:
        """Defines `identity(fold)` and `combine(fold, x, y)`."""
        is_integer, folds = self._problem.folds_integers, self._problem.folds
        identities = ([f"return {self._total(_IDENTITIES[fold.combine])};"] for fold in folds)
        combinations = (
            [f"return {'integer' if is_integer else 'op'}_{fold.combine}(x, y);"] for fold in folds
        )
        self._function("total identity", ["int fold"], self._by_fold(identities))
        self._function("total combine", ["int fold", "total x", "total y"], self._by_fold(combinations))

    def define_finish(self, variables: str, along: str, reports_later: bool = False) -> None:
        """Defines `finish(...)`, which runs the epilogue and the stores.

        With `reports_later`, the kernel passes in a `Peak` (see `overflow.h`), and reports it once at its
        end.
        """
        emitter = self._emitter(along)
        for position, element in enumerate(self._loaded_ahead, len(self._problem.folds)):
            emitter.assume(element, f"folded[{position}]")
        emitter.store(self._problem.stores)
        others, body = f"uint lanes, {self._dialect.folded_parameter}", emitter.lines
        if reports_later:
            others += ", float* peak"
        elif self._problem.checks_overflow:
            before, after = self._dialect.around_watched_stores
            body = [before, *body, after]
        self._define("void finish", variables.split(), others, body)

    def define_loads_ahead(self, names: Sequence[str], variables: str, along: str) -> None:
        """Defines functions that load the largest float operands of the stores, or zero if there are too few.

        A `finish` that is defined later finds those in `folded`, after the results of the folds.
        """
        read = (
            () if self._problem.folds_integers else self._problem.store_elements[len(self._problem.stores) :]
        )
        floats = (x for x in read if x.tensor.dtype in ALL_FLOATS and not x.is_integer)
        self._loaded_ahead = sorted(floats, key=lambda x: -typical(x.tensor.nbytes))[: len(names)]
        for name, operand in zip(names, chain(self._loaded_ahead, repeat(number(0))), strict=False):
            self.define_load(name, operand, variables, along)

    def define_load(self, name: str, element: Expr, variables: str, along: str) -> None:
        """Defines `name(...)`, which loads a vector of `element`."""
        body = self._returning(element, along, self._problem.folds_integers)
        self._define(f"total {name}", variables.split(), "uint lanes", body)

    def define_unpadded_load(self, name: str, element: Element, variables: str, along: str) -> None:
        """As `define_load`, in GLSL. In lanes where `inside` comes out as 0, the caller has to put zero.

        It can do that later, and until then need not wait for the load.
        """
        addressing, dialect, tensor = self._addressing, self._dialect, element.tensor
        is_plain = tensor.dtype in ALL_FLOATS and not (tensor.needs_decoding or element.is_integer)
        if is_plain and element.bounds and element.fill == 0:
            lane = None if addressing.lane_stride(element, along) == 1 else along
            inside = " && ".join(addressing.checks(element.bounds, lane) + ["lane < lanes"] * bool(lane))
            at = dialect.index_or_start(inside, addressing.index(element.address, lane))
            if lane:
                body = [f"GATHER(vec, values, WIDTH, {dialect.read(tensor, at, False)});", "return values;"]
            else:
                is_aligned = addressing.is_aligned(element.address, along)
                body = [f"return {dialect.load(tensor, at, False, is_aligned)};"]
        else:
            inside, body = "true", self._returning(element, along, self._problem.folds_integers)
        body.insert(0, f"EACH_LANE(WIDTH, inside[lane] = uint({inside}))")
        self._define(f"total {name}", variables.split(), "uint lanes, out uvec4 inside", body)

    def define_value(self, name: str, expr: Expr, variables: str, along: str) -> None:
        """Defines `name(...)`, which computes `expr` as a real vector from the results of the folds."""
        body = self._returning(expr, along, as_integer=False)
        self._define(f"vec {name}", variables.split(), f"uint lanes, {self._dialect.folded_parameter}", body)

    def define_address(self, name: str, element: Element, variables: str) -> None:
        """Defines `name(...)`, which returns the element's place in its tensor."""
        body = [f"return {self._addressing.index(element.address)};"]
        self._define(f"uint {name}", variables.split(), "", body)

    def define_pointer(self, name: str, element: Element, variables: str, outside: Tensor | None) -> None:
        """Defines `name(...)`, which points to the element, or to `outside` if that is out of bounds."""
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
        """One launch of a template in `cl_kernels/`. `files` are its headers, and then the template."""
        tensors = self.with_overflow_flags(tensors or self._problem.tensors)
        kernel = self._dialect.generated_kernel(self.generated, files, constants, tensors, group_size)
        kernel = replace(kernel, needs=kernel.needs.union(needs), groups_per_unit=groups_per_unit)
        launch = self._dialect.launch(kernel, tensors, groups, group_size)
        written = frozenset(tensor.name for tensor in self._problem.written)
        return Plan((replace(launch, registers=registers, written=written, weights=self._weights(tensors)),))

    @property
    def generated(self) -> Generated:
        return Generated(self._problem, self._addressing.width, self._has_short_loop, self._functions)

    def with_overflow_flags(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tensors + (OVERFLOW_FLAGS, OVERFLOW_SLOT) * self._problem.checks_overflow

    def _weights(self, tensors: tuple[Tensor, ...]) -> frozenset[str]:
        """A table that is only looked up in has more values than the loops reach."""
        tables = {
            element.tensor
            for element in self._problem.elements
            if typical(extent(tuple(element.axes))) < typical(math.prod(element.tensor.shape))
        }
        constants = (x for x in tensors if x.constant or isinstance(x, EncodedTensor))
        return frozenset(x.name for x in constants if x not in tables and not is_symbolic(x.nbytes))

    def _emitter(self, along: str) -> Emitter:
        self._has_short_loop |= has_short_loop(self._addressing.variables[along], self._addressing.width)
        return Emitter(self._addressing, along, self._problem, self._loads_eagerly)

    def _returning(self, expr: Expr, along: str, as_integer: bool) -> list[str]:
        emitter = self._emitter(along)
        value = emitter.text(expr, as_integer)
        return [*emitter.lines, f"return {value};"]

    def _define(self, head: str, variables: Iterable[str], others: str, body: list[str]) -> None:
        parameters = [*(f"uint {name}" for name in variables), *filter(None, [others])]
        self._function(head, parameters, body, reads_tensors=True)

    def _function(
        self, head: str, parameters: list[str], body: list[str], reads_tensors: bool = False
    ) -> None:
        signature = self._dialect.signature(head, parameters, reads_tensors)
        self._functions.append("\n".join([f"{signature} {{", *_indented(body), "}"]))

    def _by_fold(self, bodies: Iterable[list[str]]) -> list[str]:
        cases = (
            [f"if (fold == {position}) {{", *_indented(body), "}"] for position, body in enumerate(bodies)
        )
        return [*(line for case in cases for line in case), f"return {self._total(0)};"]

    def _total(self, value: float) -> str:
        is_integer = self._problem.folds_integers
        return self._dialect.splat(self._dialect.literal(value, is_integer), is_integer)


def has_short_loop(axes: Axes, width: int) -> bool:
    """Whether the last vector along `axes` is partial, and too wide for a loop over its lanes to unroll."""
    return width > 4 and extent(axes) % width != 0


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
