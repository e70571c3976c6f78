"""Holds a network's inputs until a run, and starts it: for one fixed executable, or for any sizes."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from cldnn.jit.operands import Operand, Scope, declared_sizes
from cldnn.jit.regions import Run, checked_region
from cldnn.jit.shape_cache import Loaded, ShapeCache
from cldnn.primitives.core.dtypes import ALL_FLOATS, Array
from cldnn.runtime.backend import Queue
from cldnn.runtime.input_checks import (
    checked_inputs,
    complete_inputs,
    declared_inputs,
    require_inputs,
    settled_shapes,
)
from cldnn.runtime.memory import DeviceTensor

_SMALL_INPUT = 64
"""Up to so many values may turn out to be settings, so the host keeps them."""


class FixedInputs:
    def __init__(self, loaded: Loaded) -> None:
        self.regions: Sequence[Loaded] = [loaded]
        self.output, self._loaded, self._inputs = loaded.output, loaded, loaded.executable.inputs
        self.tensor = loaded.tensor
        self._given: dict[str, DeviceTensor | None] = {}
        """It keeps those that it has borrowed."""

    def take(
        self, inputs: Mapping[str, ArrayLike], tensors: Mapping[str, DeviceTensor], complete: bool
    ) -> None:
        """`tensors` are on the device. In `inputs`, any array of their shape and dtype stands for them."""
        for id, array in (complete_inputs if complete else checked_inputs)(inputs, self._inputs).items():
            if id in tensors:
                self._loaded.executor.borrow_input(id, tensors[id])
            else:
                self._loaded.executor.set_input(id, array)
            self._given[id] = tensors.get(id)

    def check(self) -> None:
        require_inputs(self._given, self._inputs)

    def execute(self, number: int) -> Sequence[str]:
        """The run of that number. Returns the names of the outputs."""
        self._loaded.execute(number)
        return self._loaded.compiled.outputs


class DynamicInputs:
    def __init__(self, cache: ShapeCache, queue: Queue) -> None:
        self.regions: Sequence[Loaded] = []
        self._cache, self._queue, self._declared = cache, queue, cache.specialiser.template.inputs
        self._operands: dict[str, Operand] = {}
        self._borrowed: list[Operand] = []
        """Those whose arrays are still the caller's."""
        self._first: tuple[Loaded, Scope] | None = None
        self._run: Run | None = None
        self._is_repeated = False
        """Whether one executable has all the inputs already."""

    def take(
        self, inputs: Mapping[str, ArrayLike], tensors: Mapping[str, DeviceTensor], complete: bool
    ) -> None:
        """If they are `complete`, `execute` follows at once."""
        operands = {
            id: Operand(
                self._declared[id].dtype,
                array.shape,
                None if id in tensors else array if complete else array.copy(),
                tensors.get(id),
                declared_sizes(self._declared[id], array.shape),
            )
            for id, array in declared_inputs(inputs, self._declared).items()
        }
        self._first, self._is_repeated = None, False
        if complete:
            self._first = self._checked(operands)
            self._borrowed = [operand for id, operand in operands.items() if id not in tensors]
        self._operands |= operands

    def check(self) -> None:
        self._first = self._first or self._checked(self._operands)

    def execute(self, number: int) -> Sequence[str]:
        """The run of that number. Returns the names of the outputs."""
        assert self._first
        if self._run and self._is_repeated:
            self._run.last.execute(number)
            return self._run.last.compiled.outputs
        first, self._run, self._is_repeated = self._first, None, False
        self._first = first if first[0].compiled.is_static else None
        run = Run(self._cache, self._queue, number)
        try:
            run.start(*first)
        finally:
            for operand in self._borrowed:
                _detach(operand)
            self._borrowed = []
        self._run, self.regions, self._is_repeated = run, [*run.regions], self._first is not None
        return run.last.compiled.outputs

    def output(self, name: str) -> Array:
        assert self._run
        return self._run.output(name)

    def tensor(self, name: str) -> DeviceTensor | None:
        assert self._run
        return self._run.tensor(name)

    def _checked(self, operands: Mapping[str, Operand]) -> tuple[Loaded, Scope]:
        shapes = settled_shapes({id: operand.shape for id, operand in operands.items()}, self._declared)
        # One that is missing has a fixed shape, and may turn out not to be read.
        ports: Scope = {
            id: operands.get(id) or Operand(self._declared[id].dtype, shapes[id]) for id in shapes
        }
        loaded = checked_region(self._cache, (), ports)
        if loaded.compiled.executable:
            require_inputs(operands, loaded.executable.inputs)
        return loaded, dict(operands)


def _detach(operand: Operand) -> None:
    """Lets go of the caller's array. Integers stay on the host, where their range is checked."""
    assert operand.array is not None
    is_bulk = operand.dtype in ALL_FLOATS and operand.array.size > _SMALL_INPUT
    operand.array = None if is_bulk and operand.tensor else operand.array.copy()
