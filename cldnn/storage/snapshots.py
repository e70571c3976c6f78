"""A user's file as it was at one moment, so that overwriting it later cannot change a network's weights."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from xxhash import xxh3_128

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.storage import cache, mappings

_CHUNK_BYTES = 2**18
_LEAST_COPIED_BYTES = 2**22
"""A smaller file is simply read."""


class Snapshot:
    def __init__(self, path: Path) -> None:
        self._path, digest = path, xxh3_128()
        for chunk in self._chunks():
            digest.update(chunk)
        self.digest = digest.hexdigest()

    @cached_property
    def contents(self) -> Array:
        """Mapped from a copy in the cache, or else in memory. The file must not change until then."""
        if (contents := cache.mapped(cache.Kind.models, self.digest)) is None:
            if self._path.stat().st_size >= _LEAST_COPIED_BYTES:
                cache.save(cache.Kind.models, self.digest, self._unchanged_chunks())
                contents = cache.mapped(cache.Kind.models, self.digest)
                cache.trim()
            if contents is None:
                contents = mappings.read_file(self._path)
                self._require(xxh3_128(contents.data).hexdigest())
        return contents

    def discard_copy(self) -> None:
        """Where no later process will need it. This one keeps its mapping."""
        if "contents" in vars(self):
            cache.remove(cache.Kind.models, self.digest)

    def _chunks(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    def _unchanged_chunks(self) -> Iterator[bytes]:
        digest = xxh3_128()
        for chunk in self._chunks():
            digest.update(chunk)
            yield chunk
        self._require(digest.hexdigest())

    def _require(self, digest: str) -> None:
        if digest != self.digest:
            raise Error(f"{str(self._path)!r} has changed since it was opened; load the model again")
