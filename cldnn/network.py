"""A program with its state, ready to run."""

import threading
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from cldnn.backend import new_state
from cldnn.compiler.graph import no_such
from cldnn.engine import Engine
from cldnn.feeding import checked_inputs, complete_inputs, fitted, require_inputs
from cldnn.options import options_from
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import Error, node_error
from cldnn.primitives.sources import LEARNING_RATE, MOMENTUM, RUN, SETTINGS, WEIGHT_DECAY
from cldnn.program import Program
from cldnn.settings import Setting, set_run_number
from cldnn.topology import Topology


class Network:
    """Owns the weights on the device, the `MutableData`, and the memory of a run."""

    learning_rate = Setting(LEARNING_RATE)
    momentum = Setting(MOMENTUM)
    weight_decay = Setting(WEIGHT_DECAY)

    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise Error(f"a Network takes a Program, not a {type(program).__name__}; or use cldnn.compile")
        self._program = program
        self._graph = program._graph
        self._state = new_state(program._engine, program._options.profiling)
        self._runner = self._state.load(self._graph, program._schedule)
        self._given: set[str] = set()
        self._runs = 0
        self._draws_noise = self._graph.is_read(RUN)
        self._lock = threading.RLock()

    @property
    def program(self) -> Program:
        return self._program

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs on one array for each input, and returns a new array for each output."""
        arrays = complete_inputs(inputs, self._graph)
        with self._lock:
            self._set_inputs(arrays)
            return {id: output.numpy() for id, output in self.execute().items()}

    def set_input_data(self, id: str, array: ArrayLike) -> None:
        """Sets an input for all later runs, without waiting. The array may be changed at once."""
        arrays = checked_inputs({id: array}, self._graph)
        with self._lock:
            self._set_inputs(arrays)

    def execute(self) -> dict[str, "Output"]:
        """Enqueues a run, without waiting. The outputs are valid until the next one."""
        with self._lock:
            require_inputs(self._given, self._graph)
            if self._draws_noise:
                set_run_number(self._state, self._runs)
            self._runs += 1
            self._runner.execute()
            return {id: Output(self, id) for id in self._graph.outputs}

    def read(self, id: str) -> Array:
        """The current value of a `MutableData`."""
        self._require_variable(id)
        with self._lock:
            return self._state.read(id)

    def write(self, id: str, array: ArrayLike) -> None:
        """Replaces the value of a `MutableData` for all later runs."""
        self._require_variable(id)
        checked = fitted(id, array, self._state.layouts[id], self._graph.index_ranges.get(id))
        with self._lock:
            self._state.write(id, checked)

    def timings(self) -> dict[str, float]:
        """The seconds that each node took on the device in the last run. It needs `profiling=True`."""
        with self._lock:
            return self._runner.timings()

    def _set_inputs(self, arrays: Mapping[str, Array]) -> None:
        for id, array in arrays.items():
            self._runner.set_input(id, array)
            self._given.add(id)

    def _require_variable(self, id: str) -> None:
        if id not in self._state.layouts or id in SETTINGS:
            raise no_such(
                "MutableData", id, [known for known in self._state.layouts if known not in SETTINGS]
            )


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
            return network._runner.fetch(network._graph.outputs[self._id]).result()


def compile(topology: Topology, /, device: Engine | str | None = None, **build_options: Any) -> Network:
    """Builds a program and its network in one call. The keywords are those of `BuildOptions`."""
    options = options_from(build_options)
    return Network(Program(device if isinstance(device, Engine) else Engine(device), topology, options))
