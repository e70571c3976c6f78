"""Finds the executable for a case among those that are loaded, and compiles one if none serves it."""

import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cldnn.frontend.control import HostValue, Place
from cldnn.jit.case import Case, Port
from cldnn.jit.compiled import Compiled, Domain
from cldnn.jit.generalising import History, Origin, Symbols
from cldnn.jit.specialiser import Specialiser
from cldnn.kernel_selector.device import EngineType
from cldnn.primitives.core.dtypes import LARGEST_F16, Array, numpy_named
from cldnn.primitives.core.sizes import substituted
from cldnn.runtime.executable import Executable
from cldnn.runtime.executor import Executor
from cldnn.runtime.input_checks import complete_inputs
from cldnn.runtime.memory import DeviceTensor
from cldnn.runtime.state import State

_REMEMBERED_RECIPES = 1024
"""For each region. They take no memory on the device."""
_QUIET_SPECIALISATIONS, _QUIET_COMPILES = 1, 8
"""So many of a region pass without a warning."""


class Loaded:
    """A compiled region with the memory for its runs, set to the sizes of one case."""

    def __init__(self, case: Case, compiled: Compiled[Any], state: State) -> None:
        self.case, self.compiled = case, compiled
        self.values: Sequence[int] = ()
        """Of its named sizes."""
        self._state, self._executor = state, compiled.executable and state.load(compiled.executable)

    @property
    def executor(self) -> Executor:
        assert self._executor
        return self._executor

    @property
    def executable(self) -> Executable[Any]:
        return self.executor.executable

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.compiled.domain.symbols, self.values, strict=True))

    def resize(self, case: Case, values: Sequence[int]) -> None:
        if self._executor:
            self._executor.resize(values)
        self.case, self.values = case, values

    def set_inputs(self, arrays: Mapping[str, ArrayLike]) -> None:
        """All that it needs, out of any number."""
        inputs = self.executor.inputs
        for id, array in complete_inputs({id: arrays[id] for id in inputs if id in arrays}, inputs).items():
            self.executor.set_input(id, array)

    def execute(self, run: int) -> None:
        """`run` is its number, which dropout draws from."""
        if self.executable.draws_noise:
            self._state.renew_noise(run)
        self.executor.execute()

    def host_array(self, result: HostValue) -> Array:
        sizes = self.sizes
        shape, values = ([substituted(x, sizes) for x in part] for part in (result.shape, result.values))  # type: ignore[arg-type]
        return np.array(values, numpy_named(result.dtype)).reshape(shape)

    def output(self, name: str) -> Array:
        if isinstance(result := self.compiled.results.get(name), HostValue):
            return self.host_array(result)
        array = self.executor.read(self.executable.outputs[name])
        self.warn_of_overflow()
        return array

    def tensor(self, name: str) -> DeviceTensor | None:
        """That output, if it is on the device."""
        return None if name in self.compiled.results else self.executor.kept(self.executable.outputs[name])

    def warn_of_overflow(self) -> None:
        if self._executor and (overflows := self._executor.overflows()):
            warnings.warn(_overflow_message(overflows), RuntimeWarning, stacklevel=3)


@dataclass(frozen=True, eq=False)
class _Recipe:
    """How an executable was compiled. If it is dropped and made again, it gives the same bits."""

    case: Case
    symbols: Symbols
    domain: Domain


@dataclass
class _Family:
    """The recipes for one place and its ports. A case keeps the first that ever served it."""

    history: History = field(default_factory=History)
    fixed: OrderedDict[tuple[int, ...], _Recipe] = field(default_factory=OrderedDict)
    symbolic: list[_Recipe] = field(default_factory=list)
    last: tuple[tuple[int, ...], _Recipe, Sequence[int]] | None = None


@dataclass
class _Region:
    families: OrderedDict[tuple[Port, ...], _Family] = field(default_factory=OrderedDict)
    loaded: OrderedDict[_Recipe, Loaded] = field(default_factory=OrderedDict)
    compiles: int = 0
    specialisations: int = 0


class ShapeCache:
    def __init__(self, specialiser: Specialiser, state: State, capacity: int) -> None:
        """`capacity` is the number of executables that each region keeps loaded."""
        self.specialiser, self._state, self._capacity = specialiser, state, capacity
        self._regions = defaultdict[Place, _Region](_Region)
        self._has_kernels = specialiser.backend.description.engine != EngineType.reference
        self._has_warned = False

    def loaded_for(self, case: Case, origins: Callable[[], Sequence[Origin | None]]) -> Loaded:
        """`origins` describes the case's numbers. It is asked only if something has to be compiled."""
        region = self._regions[case.place]
        if (family := region.families.get(case.ports)) is None:
            family = region.families[case.ports] = _Family()
            _trim(region.families, _REMEMBERED_RECIPES)
        recipe, values = _serving(family, case.numbers)
        if recipe is None or (loaded := region.loaded.get(recipe)) is None:
            if recipe is None:
                device = self.specialiser.backend.description
                symbols = (
                    family.history.symbols_for(case, origins(), device) if self._has_kernels else Symbols()
                )
                compiled = self.specialiser.compiled(case, symbols)
                recipe = _Recipe(case, symbols, compiled.domain)
                _add(family, recipe)
                values = compiled.domain.values_for(case.numbers) or ()
            else:
                compiled = self.specialiser.compiled(recipe.case, recipe.symbols)
            loaded = region.loaded[recipe] = Loaded(case, compiled, self._state)
            _trim(region.loaded, self._capacity)
            self._count_compile(region, compiled)
        region.loaded.move_to_end(recipe)
        loaded.resize(case, values)
        return loaded

    def _count_compile(self, region: _Region, compiled: Compiled[Any]) -> None:
        region.compiles += bool(compiled.executable)
        region.specialisations += bool(compiled.executable and compiled.specialised)
        is_repeated = region.specialisations > _QUIET_SPECIALISATIONS or region.compiles > _QUIET_COMPILES
        if is_repeated and self._has_kernels and not self._has_warned:
            self._has_warned = True
            cause = next(iter(compiled.specialised), "its inputs' ranks, settings or sizes")
            warnings.warn(
                f"the network is being compiled again and again, each time for {cause}; "
                "keep that the same from run to run. `explain` has the details",
                RuntimeWarning,
                stacklevel=2,
            )


def _serving(family: _Family, numbers: tuple[int, ...]) -> tuple[_Recipe | None, Sequence[int]]:
    if recipe := family.fixed.get(numbers):
        family.fixed.move_to_end(numbers)
        return recipe, ()
    if family.last and family.last[0] == numbers:
        return family.last[1:]
    for recipe in family.symbolic:
        if (values := recipe.domain.values_for(numbers)) is not None:
            family.last = numbers, recipe, values
            return recipe, values
    return None, ()


def _add(family: _Family, recipe: _Recipe) -> None:
    family.history.note(recipe.case)
    if recipe.domain.symbols:
        family.symbolic[:] = [*family.symbolic[-_REMEMBERED_RECIPES:], recipe]
    else:
        family.fixed[recipe.case.numbers] = recipe
        _trim(family.fixed, _REMEMBERED_RECIPES)


def _trim(recent: OrderedDict[Any, Any], capacity: int) -> None:
    while len(recent) > capacity:
        recent.popitem(last=False)


def _overflow_message(nodes: Sequence[str]) -> str:
    others = f", as do {len(nodes) - 1} later nodes" if len(nodes) > 1 else ""
    return (
        f"node {nodes[0]!r}: its values overflow f16, which ends at {LARGEST_F16:,.0f}{others}, "
        'so the results may be wrong; build with precision="tf32" or "f32", or with the coarser "bf16"'
    )
