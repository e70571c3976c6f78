"""Parses a GGUF file's header with the `gguf` library. It is imported only if the cache has no answer."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFReader, GGUFValueType

from cldnn.llm.reading import damaged
from cldnn.llm.tensor_checks import unsupported_type
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error

_ARRAY_HEAD, _STRING_HEAD = struct.Struct("<IQ"), struct.Struct("<Q")


class _Reader(GGUFReader):
    """Reads each array whole. The library's views of every item take seconds, and hundreds of MB."""

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[Array], list[int], list[GGUFValueType]]:
        if self.byte_order != "I":
            raise Error("it is big-endian; convert it with gguf-convert-endian")
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        contents, start = self.data.data, orig_offs + _ARRAY_HEAD.size
        item_type, count = _ARRAY_HEAD.unpack_from(contents, orig_offs)
        if item_type == GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        if item_type == GGUFValueType.STRING:
            items, end = _strings(contents, start, count)
        else:
            items = np.frombuffer(contents, self.gguf_scalar_to_np[item_type], count, start)
            end = start + items.nbytes
        return end - orig_offs, [items], [0], [GGUFValueType.ARRAY]


def _strings(contents: memoryview, end: int, count: int) -> tuple[Array, int]:
    strings = []
    for _ in range(count):
        start = end + _STRING_HEAD.size
        end = start + _STRING_HEAD.unpack_from(contents, end)[0]
        if end > len(contents):
            raise ValueError("it ends inside a string")
        strings.append(str(contents[start:end], "utf-8", "replace"))
    return np.array(strings, object), end


def parse(path: Path) -> tuple[dict[str, Any], list[tuple[str, str, list[int], int, int]]]:
    """The metadata; and each tensor's name, type, shape as in PyTorch, offset in the file, and bytes."""
    try:
        reader = _Reader(path)
        metadata = {key: field.contents() for key, field in reader.fields.items()}
    except (ValueError, LookupError, ArithmeticError, RecursionError, struct.error) as cause:
        number, found, _ = str(cause).partition(" is not a valid GGMLQuantizationType")
        if found:
            raise unsupported_type("a tensor", number.removeprefix("np.uint32(").rstrip(")")) from cause
        if "version" in str(cause):
            raise Error(f"its version of GGUF is not supported ({cause}); convert the model again") from cause
        raise damaged(f"its {path.stat().st_size:,} bytes do not hold what its header describes") from cause
    return metadata, [
        (each.name, each.tensor_type.name, each.shape.tolist()[::-1], each.data_offset, each.n_bytes)
        for each in reader.tensors
    ]
