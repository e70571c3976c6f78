"""Keeps executables on disk, as MessagePack, so that a new process need not compile them again.

Large constants lie apart, in memory-mapped files of weights, which the executables of one model share.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from cldnn.jit.compiled import Compiled
from cldnn.kernel_selector.kernel import Kernel
from cldnn.primitives.core.dtypes import Array, name_of, numpy_named
from cldnn.runtime.executable import BufferSpec
from cldnn.storage import cache
from cldnn.storage.files import Chunk
from cldnn.storage.mappings import ALIGNMENT

A = TypeVar("A")
B = TypeVar("B")

_LEAST_SHARED_BYTES = 2**12


@dataclass(frozen=True)
class _Place:
    file: str
    offset: int


@dataclass(frozen=True)
class _Entry:
    compiled: Compiled[int]
    """Its steps hold their kernels' numbers, and the constants in `places` are left empty."""
    kernels: list[Kernel]
    places: dict[str, _Place]


class ExecutableCache:
    """For the executables of one model."""

    def __init__(self) -> None:
        self._files: dict[str, Array] = {}
        self._places: dict[str, _Place] = {}

    def load(self, key: str) -> Compiled[Kernel] | None:
        if (stored := cache.load(cache.Kind.executables, key)) is None:
            return None
        entry = msgspec.msgpack.decode(stored, type=_Entry, dec_hook=_decoded)
        for name in {place.file for place in entry.places.values()} - self._files.keys():
            if (contents := cache.mapped(cache.Kind.weights, name)) is None:
                return None
            self._files[name] = contents
        self._places |= entry.places

        def filled(spec: BufferSpec) -> BufferSpec:
            place = entry.places.get(spec.digest)
            return (
                replace(spec, contents=self._files[place.file][place.offset :][: spec.nbytes])
                if place
                else spec
            )

        return _converted(entry.compiled, dict(enumerate(entry.kernels)), filled)

    def save(self, key: str, compiled: Compiled[Kernel]) -> None:
        steps, buffers = (
            (compiled.executable.steps, compiled.executable.buffers) if compiled.executable else ((), ())
        )
        large = {
            x.digest: x.contents
            for x in buffers
            if x.contents is not None and x.nbytes >= _LEAST_SHARED_BYTES
        }
        places = {digest: self._places[digest] for digest in large if self._is_stored(digest)}
        places |= _written({digest: contents for digest, contents in large.items() if digest not in places})
        numbers = {kernel: n for n, kernel in enumerate(dict.fromkeys(step.kernel for step in steps))}
        lean = _converted(compiled, numbers, lambda x: replace(x, contents=None) if x.digest in places else x)
        stored = msgspec.msgpack.encode(_Entry(lean, list(numbers), places), enc_hook=_encoded)
        cache.save(cache.Kind.executables, key, [stored])

    def _is_stored(self, digest: str) -> bool:
        return digest in self._places and cache.exists(cache.Kind.weights, self._places[digest].file)


def _written(constants: Mapping[str, Array]) -> dict[str, _Place]:
    """As one file, which is named after its contents."""
    name, places, offset = cache.key_of(*constants), {}, 0
    for digest, contents in constants.items():
        places[digest] = _Place(name, offset)
        offset += contents.nbytes + -contents.nbytes % ALIGNMENT

    def chunks() -> Iterator[Chunk]:
        for contents in constants.values():
            yield from (contents.data, bytes(-contents.nbytes % ALIGNMENT))

    if constants:
        cache.save(cache.Kind.weights, name, chunks())
    return places


def _converted(
    compiled: Compiled[A], kernels: Mapping[A, B], convert: Callable[[BufferSpec], BufferSpec]
) -> Compiled[B]:
    """With other kernels, and each buffer converted."""
    executable: Any = compiled.executable
    if executable is not None:
        steps = tuple(replace(step, kernel=kernels[step.kernel]) for step in executable.steps)
        executable = replace(executable, steps=steps, buffers=tuple(map(convert, executable.buffers)))
    return replace(compiled, executable=executable)  # type: ignore[return-value]


def _encoded(value: Array) -> object:
    return name_of(value.dtype), value.shape, value.tobytes()


def _decoded(kind: object, stored: Any) -> object:
    return np.frombuffer(stored[2], numpy_named(stored[0])).reshape(stored[1])
