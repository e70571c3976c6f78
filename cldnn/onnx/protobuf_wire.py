"""Finds the weights in a model file without parsing it, which would copy them all."""

from collections.abc import Iterator
from typing import NamedTuple

from cldnn.primitives.core.errors import Error

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
"""The field numbers in `ModelProto`, `GraphProto` and `TensorProto`."""
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int
    """Negative, unless it is of the kind that has a size."""
    start: int
    payload: int
    end: int


def without_weights(message: memoryview) -> tuple[bytes, list[slice | None]]:
    """A `ModelProto` less its initializers' raw data, and where that lies. Damage is a ValueError."""
    places: list[slice | None] = []

    def stripped(start: int, end: int, path: tuple[int, ...]) -> bytes:
        kept: list[bytes | memoryview] = []
        if path == (_RAW_DATA,):
            places.append(None)
        for field in _fields(message, start, end):
            if field.number != path[0]:
                kept.append(message[field.start : field.end])
            elif len(path) == 1:
                places[-1] = slice(field.payload, field.end)
            else:
                inner = stripped(field.payload, field.end, path[1:])
                kept += _encoded(field.number << 3 | _SIZED), _encoded(len(inner)), inner
        return b"".join(kept)

    return stripped(0, len(message), (_GRAPH, _INITIALIZER, _RAW_DATA)), places


def _fields(message: memoryview, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        tag, payload = _decoded(message, start)
        number, kind = divmod(tag, 8)
        if kind in (_VARINT, _SIZED):
            size, payload = _decoded(message, payload)
            stop = payload + size * (kind == _SIZED)
        else:
            stop = payload + _FIXED_BYTES.get(kind, end + 1)
        if stop > end or not number:
            raise ValueError("a field is damaged")
        yield _Field(number if kind == _SIZED else -number, start, payload, stop)
        start = stop


def _decoded(message: memoryview, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise ValueError("a number is damaged")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)


def external_data_error(cause: Exception) -> Error:
    return Error(f"cannot read its external data ({cause}); put the whole file in the model's folder")
