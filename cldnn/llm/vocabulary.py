"""What a model's files say about text."""

import msgspec


class Vocabulary(msgspec.Struct):
    tokenizer: bytes
    """As in tokenizer.json."""
    special_tokens: dict[str, str]
    """Such as "bos_token", by the names that chat templates use."""
    chat_template: str | None
    added_tokens: list[tuple[int, str, bool]] = []
    """The id and text of each that the tokenizer may lack, and whether it is special."""
