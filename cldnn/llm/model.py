"""A loaded language model, as users see it."""

from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from os import PathLike
from time import perf_counter
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from cldnn.engine import Engine, engine_of
from cldnn.llm.arguments import checked_ids, checked_messages, checked_text
from cldnn.llm.files import ModelFiles, open_model
from cldnn.llm.parameters import QUANTIZED_TYPES, Parameters
from cldnn.llm.runner import Runner
from cldnn.llm.sampling import Sampling, checked_sampling
from cldnn.llm.sources import locate
from cldnn.llm.usage import Usage
from cldnn.options import options_from
from cldnn.primitives.core.arguments import integer
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from cldnn.llm.text import Text

_LONGEST_DEFAULT_CONTEXT = 8192
"""The KV cache of a context of 128k would often be larger than the weights."""


class ContextFullError(Error):
    """`cldnn chat` goes on after this one."""


def load(
    source: str | PathLike[str],
    device: Engine | str | None = None,
    weights: str | None = None,
    context: int | None = None,
    **build_options: Any,
) -> "Model":
    """Loads a Hugging Face id, a folder or a GGUF file. The other keywords are those of `BuildOptions`.

    `weights` is "q8" or "q4" to quantise on loading. `context` is the most tokens that the model can hold.
    """
    options = options_from(build_options)
    if not (weights is None or (isinstance(weights, str) and weights in QUANTIZED_TYPES)):
        raise Error(f"weights takes 'q8', 'q4', or None to keep the file's types; not {weights!r}")
    length = None if context is None else integer(context, "context", 1)
    path = locate(source)  # On this thread, so that Ctrl-C can end a download.
    # Starting a driver takes about as long as hashing a model.
    with ThreadPool(1) as pool:
        opening = pool.submit(open_model, path)
        engine, files = engine_of(device), opening.result()
    length = length or min(files.weights.config.context, _LONGEST_DEFAULT_CONTEXT)
    return Model(files, Runner(engine, Parameters(files.weights, weights), length, options), length)


class Model:
    """`load` makes one. Its generators check their arguments at once, and compute as they are read."""

    def __init__(self, files: ModelFiles, runner: Runner, context: int) -> None:
        self._runner, self._context = runner, context
        # Not `files`, whose tensors would keep the model's files mapped.
        self._path, self._stop_ids, self._read_vocabulary = files.path, files.stop_ids, files.read_vocabulary
        self._vocabulary_size = files.weights.config.vocabulary
        self._usage = Usage()

    @property
    def context(self) -> int:
        """The most tokens that it can hold: a prompt and its reply together."""
        return self._context

    def logits(self, ids: ArrayLike) -> Array:
        """f32, (len(ids), vocabulary)."""
        return self._runner.logits(self._prompt(ids))

    def generate(
        self,
        ids: ArrayLike,
        max_tokens: int = 64,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Generator[int]:
        """Yields the ids that follow, and ends before a stop token."""
        limit, sampling = (
            integer(max_tokens, "max_tokens", 0),
            checked_sampling(temperature, top_k, top_p, seed),
        )
        return self._within_context(self._prompt(ids), limit, sampling)

    def complete(
        self,
        text: str,
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Generator[str]:
        """Yields the text that follows, in pieces. It applies no chat template."""
        limit, sampling = (
            integer(max_tokens, "max_tokens", 0),
            checked_sampling(temperature, top_k, top_p, seed),
        )
        ids = self.encode(text)
        return self._pieces(self._prompt(ids), limit, sampling, before=ids)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Generator[str]:
        """Yields the assistant's reply, in pieces. Each message has a "role" and a "content"."""
        limit, sampling = (
            integer(max_tokens, "max_tokens", 0),
            checked_sampling(temperature, top_k, top_p, seed),
        )
        conversation = checked_messages(messages)
        return self._pieces(self._prompt(self._text.chat_prompt(conversation)), limit, sampling, before=())

    def encode(self, text: str) -> list[int]:
        """With the token that begins a text, if the model has one."""
        return self._text.tokenizer.encode(checked_text(text), adds_special_tokens=True)

    def decode(self, ids: ArrayLike) -> str:
        """Without special tokens."""
        return self._text.tokenizer.decode(checked_ids(ids, self._vocabulary_size).tolist())

    def __repr__(self) -> str:
        return f"Model({str(self._path)!r}, context={self._context})"

    @cached_property
    def _text(self) -> "Text":
        """It costs time and memory, and a model that gets only ids need have no tokenizer."""
        from cldnn.llm.text import Text

        return Text(self._path, self._read_vocabulary)

    def _prompt(self, ids: object) -> Array:
        prompt = checked_ids(ids, self._vocabulary_size)
        if not len(prompt):
            raise Error("the prompt is empty; give at least one token")
        if len(prompt) > self._context:
            raise self._full(f"the prompt has {len(prompt)} tokens")
        return prompt

    def _within_context(self, prompt: Array, limit: int, sampling: Sampling) -> Generator[int]:
        usage = self._usage = Usage(len(prompt))
        yield from self._tokens(prompt, limit, sampling, self._stop_ids, usage)
        self._require_an_end(usage, limit)

    def _pieces(self, prompt: Array, limit: int, sampling: Sampling, before: Sequence[int]) -> Generator[str]:
        usage = self._usage = Usage(len(prompt))
        tokenizer = self._text.tokenizer
        with closing(
            self._tokens(prompt, limit, sampling, self._stop_ids | {tokenizer.eos}, usage)
        ) as tokens:
            yield from tokenizer.stream(tokens, before)
        self._require_an_end(usage, limit)

    def _tokens(
        self, prompt: Array, limit: int, sampling: Sampling, stop_ids: Collection[int | None], usage: Usage
    ) -> Generator[int]:
        """Until a stop token, the limit, or the end of the context."""
        # The last token is never fed back, and so needs no room.
        if not (count := min(limit, self._context + 1 - len(prompt))):
            return
        start = perf_counter()
        with closing(self._runner.tokens(prompt, count, sampling)) as tokens:
            for token in tokens:
                if not usage.tokens:
                    usage.reused_tokens, usage.prompt_seconds = self._runner.reused, perf_counter() - start
                usage.tokens, usage.seconds = usage.tokens + 1, perf_counter() - start - usage.prompt_seconds
                if token in stop_ids:
                    usage.has_stopped = True
                    return
                yield token

    def _require_an_end(self, usage: Usage, limit: int) -> None:
        if not usage.has_stopped and usage.tokens < limit:
            raise self._full(f"the reply has not ended after {usage.prompt_tokens} + {usage.tokens} tokens")

    def _full(self, cause: str) -> Error:
        return ContextFullError(
            f"the context is full: {cause}, and the model was loaded with context={self._context}; "
            "shorten the prompt, or load it with a larger context= (--context in the shell)"
        )
