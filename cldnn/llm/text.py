"""A model's tokenizer and chat template."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cldnn.llm.reading import naming
from cldnn.llm.tokenizer import Tokenizer
from cldnn.llm.vocabulary import Vocabulary
from cldnn.primitives.core.errors import Error

if TYPE_CHECKING:
    from cldnn.llm.chat_template import ChatTemplate


class Text:
    def __init__(self, path: Path, read_vocabulary: Callable[[], Vocabulary]) -> None:
        vocabulary = read_vocabulary()
        with naming(path):
            self.tokenizer = Tokenizer(vocabulary)
        self._path, self._source, self._special_tokens = (
            path,
            vocabulary.chat_template,
            vocabulary.special_tokens,
        )

    @property
    def has_template(self) -> bool:
        return bool(self._source)

    def chat_prompt(self, messages: list[dict[str, Any]]) -> list[int]:
        template = self.template()
        with naming(self._path):
            prompt = template.render(messages)
        return self.tokenizer.encode(prompt, adds_special_tokens=False)  # The template writes those.

    def template(self) -> "ChatTemplate":
        with naming(self._path):
            return self._template

    @cached_property
    def _template(self) -> "ChatTemplate":
        if not self._source:
            raise Error(
                "it has no chat template; use an instruction-tuned model, `complete`, or `cldnn generate`"
            )
        from cldnn.llm.chat_template import ChatTemplate

        return ChatTemplate(self._source, self._special_tokens)
