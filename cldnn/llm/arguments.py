"""Checks the ids and messages that users give."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import msgspec
import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error

_EXAMPLE = "[{'role': 'user', 'content': 'Hello'}]"


def checked_ids(ids: Any, vocabulary: int) -> Array:
    """A copy, so that the caller may change theirs while tokens are generated."""
    if isinstance(ids, str | bytes):
        raise Error("ids takes token ids, not text; use `encode` first, or `complete`")
    values = ids.tolist() if hasattr(ids, "tolist") else ids  # Also a tensor on another device.
    if not isinstance(values, Sequence | Iterator):
        raise Error(f"ids takes a list or vector of token ids, not {reprlib.repr(ids)}")
    numbers = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    for position, id in enumerate(numbers):
        if isinstance(id, list | tuple):
            raise Error("ids takes one sequence of token ids, not a batch; give one row, such as ids[0]")
        if not isinstance(id, Integral) or isinstance(id, bool):
            raise Error(f"ids takes whole numbers, not {reprlib.repr(id)}")
        if not 0 <= int(id) < vocabulary:
            raise Error(
                f"the id {id} at position {position} is outside the vocabulary, 0 to {vocabulary - 1}; "
                "use this model's own tokenizer"
            )
    return np.array(numbers, np.int32)


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise Error(f"text takes a string, not {reprlib.repr(text)}")
    return text


def checked_messages(messages: object) -> list[dict[str, Any]]:
    """As plain data, so that a template can reach no method of the user's objects."""
    if not isinstance(messages, Sequence) or isinstance(messages, str | bytes) or not messages:
        raise Error(f"messages takes a list such as {_EXAMPLE}, not {reprlib.repr(messages)}")
    return [_checked_message(message, number) for number, message in enumerate(messages)]


def _checked_message(message: object, number: int) -> dict[str, Any]:
    fields = dict(message) if isinstance(message, Mapping) else {}
    role, content = fields.get("role"), fields.get("content")
    if not (
        isinstance(role, str) and (isinstance(content, str) or (content is None and fields.get("tool_calls")))
    ):
        raise Error(
            f"message {number} needs a role and a content that are strings, as in {_EXAMPLE}; "
            f"it is {reprlib.repr(message)}"
        )
    try:
        return {
            key: msgspec.to_builtins(value, enc_hook=_plain_text)
            for key, value in fields.items()
            if value is not None
        }
    except TypeError as cause:
        raise Error(f"message {number} holds {cause}; give only what JSON can hold") from cause


def _plain_text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"an object of the type {type(value).__name__}")
    return str(value)  # Of a subclass, such as NumPy's.
