"""What a GGUF file says of itself, without its long lists. It is parsed once, and then kept in the cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from cldnn.llm.gguf_vocabulary import stop_ids
from cldnn.llm.reading import TensorFile, damaged, naming
from cldnn.primitives.core.errors import Error
from cldnn.storage import cache

_MAGIC = b"GGUF"


class Entry(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    offset: int
    nbytes: int


class Header(msgspec.Struct):
    metadata: dict[str, Any]
    """Without the tokenizer's."""
    tensors: list[Entry]
    stop_ids: list[int]


def header_of(file: TensorFile) -> Header:
    def derive(metadata: dict[str, Any], tensors: object) -> object:
        return {
            "metadata": {key: value for key, value in metadata.items() if not key.startswith("tokenizer.")},
            "tensors": tensors,
            "stop_ids": stop_ids(metadata),
        }

    return msgspec.msgpack.decode(derived(file, "header", derive), type=Header)


def derived(file: TensorFile, what: str, derive: Callable[[dict[str, Any], object], object]) -> bytes:
    """What `derive` makes of the file's metadata and tensors, in MessagePack."""
    key = cache.key_of(what, file.digest, cache.package_digest())
    if (stored := cache.load(cache.Kind.models, key)) is None:
        with naming(file.path):
            if len(file.head) < len(_MAGIC):
                raise damaged(f"it has only {len(file.head)} bytes")
            if not file.head.startswith(_MAGIC):
                raise Error(
                    f"it is not a GGUF file (it begins with {file.head[:12]!r}); "
                    "give a GGUF file, or a folder with config.json and safetensors files"
                )
            from cldnn.llm.gguf_parser import parse

            file.require_unchanged()
            stored = msgspec.msgpack.encode(derive(*parse(file.path)))
        cache.save(cache.Kind.models, key, [stored])
    return stored
