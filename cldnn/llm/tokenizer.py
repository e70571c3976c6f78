"""Between text and token ids."""

import re
from collections.abc import Generator, Iterable, Sequence

import tokenizers

from cldnn.llm.vocabulary import Vocabulary
from cldnn.primitives.core.errors import Error

_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        try:
            self._inner = tokenizers.Tokenizer.from_buffer(vocabulary.tokenizer)
        except ValueError as cause:
            raise Error(f"its tokenizer cannot be read ({str(cause)!r}); download it again") from cause
        # A file keeps these settings from training, and they would change a prompt.
        self._inner.no_truncation()
        self._inner.no_padding()
        for id, text, is_special in vocabulary.added_tokens:
            if self._inner.token_to_id(text) is None and id == self._inner.get_vocab_size():
                self._inner.add_tokens([tokenizers.AddedToken(text, special=is_special, normalized=False)])
        self._special = {id for id, token in self._inner.get_added_tokens_decoder().items() if token.special}
        self._bos, self.eos = (
            self._inner.token_to_id(vocabulary.special_tokens.get(name, ""))
            for name in ("bos_token", "eos_token")
        )

    def encode(self, text: str, adds_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as cause:
            raise Error(
                f"the text holds {text[cause.start]!r}, which is no character; read the text as UTF-8"
            ) from None
        encoding = self._inner.encode(text, add_special_tokens=adds_special_tokens)
        ids: list[int] = encoding.ids
        has_own_bos = (
            ids[:2] == [self._bos] * 2 and encoding.special_tokens_mask[0] and encoding.offsets[0] == (0, 0)
        )
        return ids[1:] if has_own_bos else ids

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._inner.decode(ids, skip_special_tokens=True))

    def stream(self, ids: Iterable[int], before: Sequence[int] = ()) -> Generator[str]:
        """The text that `ids` add to `before`, each piece as soon as no later token can change it."""
        # A token's text depends on what comes before it, so each is decoded after the previous piece.
        previous = list(before)
        pending: list[int] = []
        for id in ids:
            if id in self._special or (token := self._inner.id_to_token(id)) is None:
                continue
            pending.append(id)
            # SentencePiece's bytes are decoded a whole run at a time, and one wrong byte spoils the run.
            if not _BYTE_TOKEN.fullmatch(token):
                text = self._added(previous, pending)
                if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                    yield text
                    previous, pending = pending, []
        if pending and (text := self._added(previous, pending)):
            yield text

    def _added(self, previous: list[int], ids: list[int]) -> str:
        return self.decode(previous + ids)[len(self.decode(previous)) :]
