"""Decides which of a graph's arguments are compiled in as constants, and notices when one of them changes."""

from collections.abc import Collection, Hashable, Sequence

import torch
from xxhash import xxh3_128_intdigest

from cldnn.torch.tensors import Tensor, bytes_of

_FREE_CHANGES = 2
_WORTHWHILE_CALLS = 16
"""After the free changes, a weight that lasts for fewer calls is not compiled in again."""


class FrozenWeights:
    def __init__(self, positions: Collection[int], is_watched: bool) -> None:
        self.positions = list(positions)
        self._fingerprint = _contents if is_watched else _place
        self._fingerprints: list[Hashable] | None = None
        self._changes = self._calls = 0

    def have_changed(self, arguments: Sequence[Tensor]) -> bool:
        """Since the last call. Those that change often leave `positions`, and so become inputs."""
        earlier, found = self._fingerprints, [self._fingerprint(arguments[at]) for at in self.positions]
        self._fingerprints, self._calls = found, self._calls + 1
        if earlier is None or earlier == found:
            return False
        self._changes += 1
        if self._changes > _FREE_CHANGES and self._calls <= _WORTHWHILE_CALLS:
            steady = [at for at, pair in enumerate(zip(earlier, found, strict=True)) if pair[0] == pair[1]]
            self.positions, self._fingerprints = (
                [self.positions[x] for x in steady],
                [found[x] for x in steady],
            )
        self._calls = 0
        return True


def _place(tensor: Tensor) -> Hashable:
    """Even weights that never change differ between two modules of one class, which share a graph."""
    return tensor.untyped_storage(), tensor.storage_offset()


def _contents(tensor: Tensor) -> Hashable:
    """Version counters miss a write through `.data`, so this goes by the contents.

    Hashing them in every call would be slow. So a parameter's storage is marked copy-on-write, with no other
    owner. PyTorch takes that mark off, without a copy, as soon as anything asks for a pointer to write to.
    """
    storage = tensor.untyped_storage() if type(tensor) is torch.nn.Parameter else None
    # If it cannot be resized, NumPy, a file or another process may hold such a pointer already.
    if storage is None or not storage.resizable() or storage.is_shared():
        return xxh3_128_intdigest(bytes_of(tensor)), tensor.stride()
    if not (torch._C._is_cow_tensor(tensor) and hasattr(storage, "_cldnn_digest")):
        storage._cldnn_digest = xxh3_128_intdigest(bytes_of(torch.empty(0, dtype=torch.uint8).set_(storage)))
        torch._lazy_clone(tensor.detach())
    return storage._cldnn_digest, tensor.storage_offset(), tensor.stride()
