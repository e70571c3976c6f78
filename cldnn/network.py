"""A program with its state, ready to run."""

import threading
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from numpy.typing import ArrayLike

from cldnn.compiler.graph import no_such
from cldnn.engine import Engine
from cldnn.interpreter import Interpreter
from cldnn.options import BuildOptions
from cldnn.primitives.arrays import as_array, convert
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import Error, node_error
from cldnn.primitives.layout import Layout
from cldnn.program import Program
from cldnn.runtime.replay import Replay
from cldnn.runtime.state import State
from cldnn.topology import Topology


class Network:
    """Owns the weights on the device, the `MutableData`, and the memory of a run."""

    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise Error(f"a Network takes a Program, not a {type(program).__name__}; or use cldnn.compile")
        self._program = program
        self._graph = graph = program._graph
        self._missing = {id for id in graph.inputs if id in graph}
        self._runs = 0
        self._lock = threading.RLock()
        self._runner: Interpreter | Replay
        if (device := program._engine._device) is None or program._schedule is None:
            self._runner = Interpreter(graph)
        else:
            self._runner = Replay(program._schedule, State(device, program._options.profiling))

    @property
    def program(self) -> Program:
        return self._program

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs on one array for each input, and returns a new array for each output."""
        if not isinstance(inputs, Mapping):
            raise Error(f"run takes a dict from input id to array; the inputs are {list(self._graph.inputs)}")
        arrays = {id: _checked(id, values, self._graph.inputs, "input") for id, values in inputs.items()}
        self._require_inputs({id for id in self._graph.inputs if id in self._graph} - arrays.keys())
        with self._lock:
            for id, array in arrays.items():
                self._set_input(id, array)
            return {id: output.numpy() for id, output in self.execute().items()}

    def set_input_data(self, id: str, array: ArrayLike) -> None:
        """Sets an input for all later runs, without waiting. The array may be changed at once."""
        checked = _checked(id, array, self._graph.inputs, "input")
        with self._lock:
            self._set_input(id, checked)

    def execute(self) -> dict[str, "Output"]:
        """Enqueues a run, without waiting. The outputs are valid until the next one."""
        with self._lock:
            self._require_inputs(self._missing)
            self._runs += 1
            self._runner.execute()
            return {id: Output(self, id) for id in self._graph.outputs}

    def read(self, id: str) -> Array:
        """The current value of a `MutableData`."""
        if id not in self._graph.variables:
            raise no_such("MutableData", id, self._graph.variables)
        with self._lock:
            return self._runner.read(id)

    def write(self, id: str, array: ArrayLike) -> None:
        """Replaces the value of a `MutableData` for all later runs."""
        checked = _checked(id, array, self._graph.variables, "MutableData")
        with self._lock:
            self._runner.write(id, checked)

    def timings(self) -> dict[str, float]:
        """The seconds that each node took on the device in the last run."""
        if not (self._program._options.profiling and isinstance(self._runner, Replay) and self._runs):
            raise Error("there are no timings; build for an OpenCL device with profiling=True, and run once")
        with self._lock:
            return self._runner.timings()

    def _set_input(self, id: str, array: Array) -> None:
        if id in self._graph:
            self._runner.write(id, array)
            self._missing.discard(id)

    def _require_inputs(self, missing: set[str]) -> None:
        if missing:
            first, *others = sorted(missing)
            also = f" (as are {others})" if others else ""
            shape = self._graph.inputs[first].shape
            raise node_error(first, f"the input is missing{also}; give it an array of shape {shape}")


class Output:
    """One result of `Network.execute`, still on the device."""

    def __init__(self, network: Network, id: str) -> None:
        self._network = network
        self._id = id
        self._run = network._runs

    def numpy(self) -> Array:
        """Waits for the run, and returns a new array."""
        network = self._network
        with network._lock:
            if network._runs != self._run:
                raise node_error(
                    self._id, "a later run has replaced this output; call numpy() before running again"
                )
            return network._runner.read(network._graph.outputs[self._id])


def compile(topology: Topology, device: Engine | str | None = None, **build_options: Any) -> Network:
    """Builds a program and its network in one call. The keywords are those of `BuildOptions`."""
    known = [field.name for field in fields(BuildOptions)]
    for name in build_options.keys() - known:
        raise no_such("build option", name, known)
    options = BuildOptions(**build_options)
    return Network(Program(device if isinstance(device, Engine) else Engine(device), topology, options))


def _checked(id: str, values: ArrayLike, layouts: Mapping[str, Layout], kind: str) -> Array:
    if id not in layouts:
        raise no_such(kind, id, layouts)
    layout = layouts[id]
    try:
        array = as_array(values)
        if array.shape != layout.shape:
            raise Error(
                f"the array has shape {array.shape}; give one of shape {layout.shape}, "
                "in logical order whatever the format"
            )
        return convert(array, layout.dtype)
    except Error as cause:
        raise node_error(id, str(cause)) from None
