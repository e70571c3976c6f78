"""Built kernels on disk. Each file is a checksum and a binary, and is named after all that it depends on."""

import os
import warnings
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from cldnn.storage.files import checked_path, write_atomically

_CHECKSUM_SIZE = sha256().digest_size


class BinaryCache:
    def __init__(self, compiler: str) -> None:
        """`compiler` tells apart everything but the source: the device, the driver and the options."""
        self._compiler = compiler
        self._has_warned = False

    def __contains__(self, source: str) -> bool:
        return self.load(source) is not None

    def load(self, source: str) -> bytes | None:
        path = self._path(source)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, binary = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        # Drivers crash on damaged binaries rather than refuse them.
        return binary if checksum == _checksum(path, binary) else None

    def save(self, source: str, binary: bytes) -> None:
        path = self._path(source)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _checksum(path, binary) + binary, durable=False)
        except OSError as cause:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"kernels cannot be cached ({cause}); set CLDNN_CACHE_DIR", stacklevel=2)

    def _path(self, source: str) -> Path:
        folder = checked_path(os.environ.get("CLDNN_CACHE_DIR") or user_cache_path("cldnn"), "the cache")
        return folder / "kernels" / sha256(f"{self._compiler}\0{source}".encode()).hexdigest()


def _checksum(path: Path, binary: bytes) -> bytes:
    return sha256(path.name.encode() + binary).digest()
