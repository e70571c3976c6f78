"""A program with its state, ready to run."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from cldnn.engine import Engine
from cldnn.jit.inputs import FixedInputs, OpenInputs
from cldnn.jit.shape_cache import Loaded
from cldnn.options import options_from
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error, no_such, node_error
from cldnn.primitives.core.sources import LEARNING_RATE, MOMENTUM, RUN, SETTINGS, WEIGHT_DECAY
from cldnn.program import Program
from cldnn.runtime.backend import new_state
from cldnn.runtime.input_checks import fitted
from cldnn.runtime.locks import ForkSafeLock
from cldnn.runtime.settings import Setting, set_run_number
from cldnn.topology import ModelSource, Shapes, Topology, topology_of


class Network:
    """Owns the weights on the device, the `MutableData`, and the memory of a run."""

    learning_rate = Setting(LEARNING_RATE)
    momentum = Setting(MOMENTUM)
    weight_decay = Setting(WEIGHT_DECAY)

    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise Error(f"a Network takes a Program, not a {type(program).__name__}; or use cldnn.compile")
        self._program = program
        self._state = new_state(program._engine, program._options.profiling, shared=bool(program._open))
        self._inputs = (
            FixedInputs(program, self._state) if program._open is None else OpenInputs(program, self._state)
        )
        self._runs = 0
        self._lock = ForkSafeLock()

    @property
    def program(self) -> Program:
        """Where shapes are open, that of the last run."""
        return self._inputs.loaded.program if self._inputs.loaded else self._program

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs on one array for each input, and returns a new array for each output."""
        with self._lock:
            self._inputs.take(inputs, complete=True)
            return {id: output.numpy() for id, output in self.execute().items()}

    def set_input_data(self, id: str, array: ArrayLike) -> None:
        """Sets an input for all later runs, without waiting. The array may be changed at once."""
        with self._lock:
            self._inputs.take({id: array}, complete=False)

    def execute(self) -> dict[str, "Output"]:
        """Enqueues a run, without waiting. The outputs are valid until the next one."""
        with self._lock:
            loaded = self._inputs.ready()
            graph = loaded.program._graph
            if graph.is_read(RUN):
                set_run_number(self._state, self._runs)
            self._runs += 1
            loaded.runner.execute()
            return {id: Output(self, loaded, id) for id in graph.outputs}

    def read(self, id: str) -> Array:
        """The current value of a `MutableData`."""
        self._require_variable(id)
        with self._lock:
            return self._state.read(id)

    def write(self, id: str, array: ArrayLike) -> None:
        """Replaces the value of a `MutableData` for all later runs."""
        self._require_variable(id)
        checked = fitted(id, array, self._state.layouts[id], self._loaded.program._graph.index_ranges.get(id))
        with self._lock:
            self._state.write(id, checked)

    def timings(self) -> dict[str, float]:
        """The seconds that each node took on the device in the last run. It needs `profiling=True`."""
        with self._lock:
            return self._loaded.runner.timings()

    @property
    def _loaded(self) -> Loaded:
        if self._inputs.loaded is None:
            raise Error("the network's shapes are still open; run it once first")
        return self._inputs.loaded

    def _require_variable(self, id: str) -> None:
        if id not in self._loaded.program._graph or id not in self._state.layouts or id in SETTINGS:
            raise no_such(
                "MutableData", id, [known for known in self._state.layouts if known not in SETTINGS]
            )


class Output:
    """One result of `Network.execute`, still on the device."""

    def __init__(self, network: Network, loaded: Loaded, id: str) -> None:
        self._network = network
        self._loaded = loaded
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
            return self._loaded.output(self._id)


def compile(
    model: "Topology | ModelSource",
    /,
    device: Engine | str | None = None,
    shapes: Shapes | None = None,
    **build_options: Any,
) -> Network:
    """Builds a topology or an ONNX model into a network. The other keywords are those of `BuildOptions`."""
    options = options_from(build_options)
    topology = topology_of(model, shapes)
    return Network(Program(device if isinstance(device, Engine) else Engine(device), topology, options))
