"""A program with its state, ready to run."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cldnn.engine import Engine, engine_of
from cldnn.jit.conversion import Converter
from cldnn.jit.inputs import DynamicInputs, FixedInputs
from cldnn.jit.shape_cache import Loaded, ShapeCache
from cldnn.options import options_from
from cldnn.primitives.core import dlpack
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error, no_such, node_error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.sources import LEARNING_RATE, MOMENTUM, SETTINGS, WEIGHT_DECAY
from cldnn.program import Program
from cldnn.runtime.executable import Variable
from cldnn.runtime.forks import ForkSafeLock
from cldnn.runtime.input_checks import fitted
from cldnn.runtime.memory import DeviceTensor
from cldnn.runtime.settings import Setting
from cldnn.runtime.state import State
from cldnn.runtime.thread_pool import ThreadPool
from cldnn.topology import ModelSource, Shapes, Topology, topology_of

KEPT_SHAPES = 16
"""The executables that a region keeps loaded. It needs several only if it has to be specialised."""


class Network:
    """Owns the weights on the device, the `MutableData`, and the memory of a run."""

    learning_rate = Setting(LEARNING_RATE)
    momentum = Setting(MOMENTUM)
    weight_decay = Setting(WEIGHT_DECAY)

    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise Error(f"a Network takes a Program, not a {type(program).__name__}; or use cldnn.compile")
        self._program = program
        specialiser = program._specialiser
        self._state = State(specialiser.backend, specialiser.options.profiling)
        self._inputs: FixedInputs | DynamicInputs
        if fixed := program._fixed:
            self._inputs = FixedInputs(Loaded(fixed.case, fixed.compiled, self._state))
        else:
            queue = specialiser.backend.queue(specialiser.options.profiling)
            self._inputs = DynamicInputs(ShapeCache(specialiser, self._state, KEPT_SHAPES), queue)
        self._converter = Converter(specialiser, self._state)
        self._runs = 0
        self._lock = ForkSafeLock()

    @property
    def program(self) -> Program:
        """Where shapes are dynamic, that of the last run."""
        with self._lock:
            return self._program._at(self._inputs.regions) if self._inputs.regions else self._program

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs on one array or `Output` for each input, and returns a new array for each output."""
        given = _on_device(inputs)
        with self._lock:
            self._take(given, complete=True)
            return {id: output.numpy() for id, output in self.execute().items()}

    def set_input_data(self, id: str, array: ArrayLike) -> None:
        """Sets an input for all later runs, without waiting. The array may be changed at once."""
        given = _on_device({id: array})
        with self._lock:
            self._take(given, complete=False)

    def execute(self) -> dict[str, "Output"]:
        """Enqueues a run. The outputs are valid until the next one.

        It waits only where a value decides a size, a branch or a loop.
        """
        with self._lock:
            self._inputs.check()
            self._runs += 1
            return {id: Output(self, id) for id in self._inputs.execute(self._runs - 1)}

    def read(self, id: str) -> Array:
        """The current value of a `MutableData`."""
        self._variable(id)
        with self._lock:
            return self._state.read(id)

    def write(self, id: str, array: ArrayLike) -> None:
        """Replaces the value of a `MutableData` for all later runs."""
        variable = self._variable(id)
        checked = fitted(id, array, variable.layout, variable.allowed)
        with self._lock:
            self._state.write(id, checked)

    def timings(self) -> dict[str, float]:
        """The seconds that each node took on the device in the last run. It needs `profiling=True`."""
        with self._lock:
            executors = (loaded.executor for loaded in self._regions if loaded.compiled.executable)
            return {id: seconds for executor in executors for id, seconds in executor.timings().items()}

    @property
    def _regions(self) -> Sequence[Loaded]:
        """Those of the last run."""
        if not self._inputs.regions:
            raise Error("the network's shapes are still open; run it once first")
        return self._inputs.regions

    @property
    def _executed(self) -> list[Loaded]:
        """The regions of the last run that gave the device work."""
        return [loaded for loaded in self._regions if loaded.compiled.executable]

    @property
    def _loaded(self) -> Loaded:
        return self._executed[-1]

    def _take(self, inputs: Mapping[str, Any], complete: bool) -> None:
        if not isinstance(inputs, _WithTensors):
            return self._inputs.take(inputs, {}, complete)
        arrays, tensors = dict(inputs), {}
        for id, tensor in inputs.items():
            if not isinstance(tensor, DeviceTensor):
                continue
            if own := self._converter.fitted(id, tensor):
                tensors[id], arrays[id] = own, _stand_in(own.layout.dtype, own.layout.shape)
            else:
                arrays[id] = tensor.numpy()
        return self._inputs.take(arrays, tensors, complete)

    def _variable(self, id: str) -> Variable:
        executables = filter(None, (loaded.compiled.executable for loaded in self._regions))
        variables = {name: variable for it in executables for name, variable in it.variables.items()}
        if id not in variables or id in SETTINGS:
            raise no_such(
                "MutableData", id, [known for known in self._state.layouts if known not in SETTINGS]
            )
        return variables[id]


class Output:
    """One result of `Network.execute`, still on the device. Any network takes it as an input."""

    def __init__(self, network: Network, id: str) -> None:
        self._network = network
        self._id = id
        self._run = network._runs

    @property
    def shape(self) -> Shape:
        value = self._value()
        return value.layout.shape if isinstance(value, DeviceTensor) else value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        value = self._value()
        return value.layout.dtype.numpy if isinstance(value, DeviceTensor) else value.dtype

    def numpy(self) -> Array:
        """Waits for the run, and returns a new array."""
        with self._network._lock:
            return self._current().output(self._id)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an Output is on the device, so an array of it is always a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **unused: object) -> object:
        """Of a copy on the host."""
        if copy is False:
            raise BufferError("an Output is on the device, so a tensor of it is always a copy")
        return dlpack.exported(self.numpy())

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU

    def _value(self) -> DeviceTensor | Array:
        with self._network._lock:
            return self._current().tensor(self._id) or self.numpy()

    def _current(self) -> FixedInputs | DynamicInputs:
        if self._network._runs != self._run:
            raise node_error(
                self._id, "a later run has replaced this output; call numpy() before running again"
            )
        return self._network._inputs


class _WithTensors(dict[str, Any]):
    """Inputs, some of which are `DeviceTensor`s."""


def _on_device(inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Apart from the run, so that no thread holds the locks of two networks."""
    if not (isinstance(inputs, Mapping) and Output in map(type, inputs.values())):
        return inputs
    return _WithTensors({id: x._value() if isinstance(x, Output) else x for id, x in inputs.items()})


@lru_cache(maxsize=16)
def _stand_in(dtype: DType, shape: Shape) -> Array:
    """It takes no memory, and passes the checks that an array must."""
    return np.broadcast_to(np.zeros((), dtype.numpy), shape)


def compile(
    model: "Topology | ModelSource",
    /,
    device: Engine | str | None = None,
    shapes: Shapes | None = None,
    *,
    doubles: str = "f64",
    **build_options: Any,
) -> Network:
    """Builds a topology or an ONNX model into a network. The other keywords are those of `BuildOptions`."""
    options = options_from(build_options)
    if not isinstance(model, str | PathLike):
        topology = topology_of(model, shapes, doubles)
        return Network(Program(engine_of(device), topology, options))
    from cldnn.onnx.stored import ModelFiles, StoredTemplate

    # Starting a driver's compiler takes about as long as reading a model.
    with ThreadPool(1) as pool:
        reading = pool.submit(ModelFiles, model, doubles)
        engine, files = engine_of(device), reading.result()
    topology = Topology._on(StoredTemplate(files, shapes), is_eager=False)
    program = Program(engine, topology, options)
    if program._fixed:
        files.discard_copies()
    else:
        files.keep()  # Later runs compile more.
    return Network(program)
