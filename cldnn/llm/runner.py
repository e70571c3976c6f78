"""Runs a model's graphs, and keeps track of what its KV cache holds."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict

import numpy as np

from cldnn.engine import Engine
from cldnn.jit.case import Case
from cldnn.jit.generalising import Origin
from cldnn.jit.shape_cache import Loaded, ShapeCache
from cldnn.jit.specialiser import Specialiser
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.llm.parameters import Parameters
from cldnn.llm.sampling import Sampling
from cldnn.llm.template import IDS, POSITION, RESULT, VARIABLES, DecoderTemplate, Task
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.precision import Precision
from cldnn.runtime.backend import Pending
from cldnn.runtime.forks import ForkSafeLock
from cldnn.runtime.state import State

_CPU_CHUNK, _GPU_CHUNK = 128, 512
"""The most tokens in one run. More would be no faster, take more memory, and delay a Ctrl-C."""
_KEPT_EXECUTABLES = 5
"""Of each task. A GPU has one for each class of sizes."""


class Runner:
    def __init__(self, engine: Engine, parameters: Parameters, context: int, options: BuildOptions) -> None:
        backend, cache_dtype = engine._backend, _cache_dtype(parameters, options)
        _check_memory(parameters, context, cache_dtype, backend.description)
        specialiser = Specialiser(backend, DecoderTemplate(parameters, context, cache_dtype), options)
        self._state = State(backend, options.profiling)
        self._executables = ShapeCache(specialiser, self._state, _KEPT_EXECUTABLES)
        self._chunk = min(context, _CPU_CHUNK if backend.description.is_cpu else _GPU_CHUNK)
        self._lock = ForkSafeLock()
        self._cached: list[int] = []
        """The tokens whose keys and values are in the cache, once the runs that are enqueued have ended."""
        self._user: object = None
        """The generator that the device's variables are set for."""
        self.reused = 0
        """How many tokens of the last prompt were in the cache already."""
        self._loaded(Task.prompt, self._chunk)
        self._step = self._loaded(Task.step)

    def logits(self, ids: Array) -> Array:
        with self._lock:
            chunks = []
            for loaded in self._feed(Task.logits, ids.tolist(), 0):
                chunks.append(loaded.output(RESULT))
            return np.concatenate(chunks) if chunks[1:] else chunks[0]

    def tokens(self, prompt: Array, count: int, sampling: Sampling) -> Generator[int]:
        """The device is always one token ahead of the reader, so it never waits for the host."""
        ids, me = prompt.tolist(), object()
        for left in reversed(range(count)):
            with self._lock:
                if self._user is not me:  # At first, and if the model was used for something else meanwhile.
                    coming = self._start(ids, sampling)
                self._user, current = None, coming
                if left:
                    coming = _run(self._step)
                ids.append(token := int(current.result().item()))
                self._cached += [token] * bool(left)
                self._user = me
            yield token
        with self._lock:
            self._step.warn_of_overflow()

    def _start(self, ids: Sequence[int], sampling: Sampling) -> Pending:
        self._user = None
        for id, value in asdict(sampling).items():
            self._write(id, value)
        # The last token has to run again, for its logits.
        pairs = enumerate(zip(self._cached, ids[:-1], strict=False))
        self.reused = next((at for at, (a, b) in pairs if a != b), min(len(self._cached), len(ids) - 1))
        for loaded in self._feed(Task.prompt, ids, self.reused):
            loaded.executor.finish()
            loaded.warn_of_overflow()
        return loaded.executor.fetch(loaded.executable.outputs[RESULT])

    def _feed(self, task: Task, ids: Sequence[int], start: int) -> Iterator[Loaded]:
        """Enqueues `ids` from `start` on, in even chunks."""
        self._user = None
        del self._cached[start:]
        self._write(POSITION, start)
        for chunk in np.array_split(np.array(ids[start:], np.int32), -(-(len(ids) - start) // self._chunk)):
            loaded = self._loaded(task, len(chunk))
            loaded.executor.set_input(IDS, chunk)
            loaded.executor.execute()
            self._cached += chunk.tolist()
            yield loaded

    def _loaded(self, task: Task, *shape: int) -> Loaded:
        case = Case.of({IDS: shape} if shape else {})._replace(place=(int(task),))
        return self._executables.loaded_for(case, lambda: [Origin("tokens", is_computed=True)] * len(shape))

    def _write(self, id: str, value: float) -> None:
        with np.errstate(over="ignore"):
            self._state.write(id, np.array([value], VARIABLES[id].dtype.numpy))


def _run(loaded: Loaded) -> Pending:
    loaded.executor.execute()
    return loaded.executor.fetch(loaded.executable.outputs[RESULT])


def _cache_dtype(parameters: Parameters, options: BuildOptions) -> DType:
    """Beside quantised weights, rounding the keys and values to f16 makes no difference that shows."""
    narrow = {Precision.f16: DType.f16, Precision.bf16: DType.bf16}
    return narrow.get(Precision(options.precision), DType.f16 if parameters.are_quantized else DType.f32)


def _check_memory(parameters: Parameters, context: int, dtype: DType, device: DeviceDescription) -> None:
    config = parameters.config
    keys = config.kv_heads * context * config.head_size * dtype.itemsize
    if parameters.nbytes + 2 * config.layers * keys > device.global_memory or keys > device.max_allocation:
        raise Error(
            f"the model does not fit: its weights take {parameters.nbytes // 10**6:,} MB, and the KV cache "
            f"for context={context} {2 * config.layers * keys // 10**6:,} MB, where {device.name} has "
            f"{device.global_memory // 10**6:,} MB; use a smaller context=, weights='q4', or a smaller model"
        )
