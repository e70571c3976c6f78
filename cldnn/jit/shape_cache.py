"""Keeps the executables for the input shapes that were used last, loaded and ready to run."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cldnn.jit.compiled import Compiled
from cldnn.jit.specialiser import Case, Specialiser
from cldnn.primitives.core.dtypes import LARGEST_F16, Array
from cldnn.runtime.executable import Executable
from cldnn.runtime.executor import Executor
from cldnn.runtime.input_checks import complete_inputs, settled_shapes
from cldnn.runtime.state import State

_CASES_PER_EXECUTABLE = 4
"""Some cases only name the next value that decides a shape, and take no memory on the device."""


@dataclass(frozen=True, eq=False)
class Loaded:
    """An executable with the memory for its runs."""

    case: Case
    compiled: Compiled[Any]
    executor: Executor

    @property
    def executable(self) -> Executable[Any]:
        return self.executor.executable

    def set_inputs(self, arrays: Mapping[str, ArrayLike]) -> None:
        """All that it needs, out of any number."""
        inputs = self.executable.inputs
        for id, array in complete_inputs({id: arrays[id] for id in inputs if id in arrays}, inputs).items():
            self.executor.set_input(id, array)

    def output(self, name: str) -> Array:
        if name in self.compiled.empty:
            dtype, shape = self.compiled.empty[name]
            return np.empty(shape, dtype.numpy)
        array = self.executor.read(self.executable.outputs[name])
        if overflows := self.executor.overflows():
            warnings.warn(_overflow_message(overflows), RuntimeWarning, stacklevel=2)
        return array


class ShapeCache:
    def __init__(self, specialiser: Specialiser, state: State, capacity: int) -> None:
        self.specialiser, self._state, self._capacity = specialiser, state, capacity
        self._cases = OrderedDict[Case, tuple[Compiled[Any], Loaded | None]]()

    def __getitem__(self, case: Case) -> Loaded:
        """For a case whose shapes depend on no values."""
        _, loaded = self._entry(case)
        assert loaded is not None
        return loaded

    def ready_for(self, given: Mapping[str, Array]) -> Loaded:
        """The executable for these inputs, with them set. Values that decide a shape are computed first."""
        arrays, case = (
            dict(given),
            Case(tuple(settled_shapes(given, self.specialiser.template.inputs).items())),
        )
        while wanted := (compiled := self._entry(case)[0]).wanted:
            if wanted not in arrays:
                probe = self[case]
                probe.set_inputs(arrays)
                probe.executor.execute()
                arrays[wanted] = probe.output(wanted)
            case = case.deciding(wanted, None if compiled.pins else arrays[wanted])
        loaded = self[case]
        loaded.set_inputs(arrays)
        return loaded

    def _entry(self, case: Case) -> tuple[Compiled[Any], Loaded | None]:
        if case not in self._cases:
            compiled = self.specialiser.compiled(case)
            executable = compiled.executable
            self._cases[case] = (
                compiled,
                None if executable is None else Loaded(case, compiled, self._state.load(executable)),
            )
            loaded = [known for known, (_, found) in self._cases.items() if found]
            for known in {
                *loaded[: -self._capacity],
                *[*self._cases][: -_CASES_PER_EXECUTABLE * self._capacity],
            }:
                del self._cases[known]
        self._cases.move_to_end(case)
        return self._cases[case]


def _overflow_message(nodes: Sequence[str]) -> str:
    others = f", as do {len(nodes) - 1} later nodes" if len(nodes) > 1 else ""
    return (
        f"node {nodes[0]!r}: its values overflow f16, which ends at {LARGEST_F16:,.0f}{others}, "
        'so the results may be wrong; build with precision="tf32" or "f32"'
    )
