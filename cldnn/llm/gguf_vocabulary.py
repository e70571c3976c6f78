"""Turns the vocabulary in GGUF metadata into a tokenizer.json, and finds its stop tokens."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import msgspec

from cldnn.llm.vocabulary import Vocabulary
from cldnn.primitives.core.errors import Error

_PREFIX = "tokenizer.ggml."
_SPACE = "\u2581"
"""SentencePiece's sign for a space."""
_ENDS_OF_TURNS = {
    "</s>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<end_of_turn>",
}
"""Many files state only one end, where the original model lists several."""


class _Type(IntEnum):
    normal = 1
    unknown = 2
    control = 3
    user_defined = 4
    unused = 5


class _Settings(msgspec.Struct):
    model: str = "none"
    pre: str | None = None
    tokens: list[str] = []
    token_type: list[int] = []
    scores: list[float] = []
    merges: list[str] = []
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    eot_token_id: int | None = None
    eom_token_id: int | None = None
    unknown_token_id: int | None = None
    padding_token_id: int | None = None
    add_bos_token: bool | None = None
    add_space_prefix: bool = True

    def text_of(self, id: int | None) -> str | None:
        return self.tokens[id] if id is not None and 0 <= id < len(self.tokens) else None


class _ByteLevel(NamedTuple):
    """How a family of models cuts text into words, which the file only names."""

    pattern: str | None
    """By default GPT-2's."""
    splits_digits: bool = False
    normalises: bool = False
    ignores_merges: bool = False
    """For a word that is a token."""
    adds_bos: bool = False


_CONTRACTIONS_AND_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
_LLAMA3 = _ByteLevel(
    rf"{_CONTRACTIONS_AND_WORDS}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}", ignores_merges=True, adds_bos=True
)
_QWEN2 = _ByteLevel(rf"{_CONTRACTIONS_AND_WORDS}|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}", normalises=True)
_BYTE_LEVEL = {
    "gpt-2": _ByteLevel(None),
    "llama-bpe": _LLAMA3,
    "llama-v3": _LLAMA3,
    "llama3": _LLAMA3,
    "smaug-bpe": _LLAMA3._replace(adds_bos=False),  # SmolLM3's too.
    "qwen2": _QWEN2,
    "deepseek-r1-qwen": _QWEN2,
    "smollm": _ByteLevel(None, splits_digits=True),
    "tekken": _ByteLevel(
        rf"{_CASED_WORDS}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}", ignores_merges=True, adds_bos=True
    ),
}


def stop_ids(metadata: Mapping[str, Any]) -> list[int]:
    settings = _settings(metadata)
    stated = {settings.eos_token_id, settings.eot_token_id, settings.eom_token_id}
    known = {
        id
        for id, (text, type) in enumerate(zip(settings.tokens, settings.token_type, strict=False))
        if text in _ENDS_OF_TURNS and type in (_Type.control, _Type.user_defined)
    }
    return sorted(id for id in stated | known if id is not None)


def gguf_vocabulary(metadata: Mapping[str, Any]) -> Vocabulary:
    settings = _settings(metadata)
    if not settings.tokens:
        raise Error("it has no tokenizer, so the model takes only token ids; use a file that has one")
    types = settings.token_type or [_Type.normal] * len(settings.tokens)
    if len(types) != len(settings.tokens):
        raise Error(f"it has {len(settings.tokens)} tokens but {len(types)} types; convert the model again")
    ids: dict[str, int] = {}
    for id, text in enumerate(settings.tokens):
        if types[id] != _Type.unused:  # Those pad the vocabulary, and stand for no text.
            ids.setdefault(text, id)
    if settings.model not in ("gpt2", "llama"):
        raise Error(f"the tokenizer {settings.model!r} is not supported; use a model with 'gpt2' or 'llama'")
    document, adds_bos = (_byte_level if settings.model == "gpt2" else _sentencepiece)(settings, ids)
    named = {
        "bos_token": settings.bos_token_id,
        "eos_token": settings.eos_token_id,
        "unk_token": settings.unknown_token_id,
        "pad_token": settings.padding_token_id,
    }
    special_tokens = {name: own for name, id in named.items() if (own := settings.text_of(id))}
    whole = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    document["added_tokens"] = [
        {"id": id, "content": text, "special": types[id] != _Type.user_defined, **whole}
        for text, id in ids.items()
        if types[id] in (_Type.unknown, _Type.control, _Type.user_defined)
    ]
    if (
        adds_bos if settings.add_bos_token is None else settings.add_bos_token
    ) and "bos_token" in special_tokens:
        document["post_processor"] = _starting_with(special_tokens["bos_token"], settings.bos_token_id)
    template = metadata.get("tokenizer.chat_template")
    return Vocabulary(
        msgspec.json.encode(document), special_tokens, template if isinstance(template, str) else None
    )


def _settings(metadata: Mapping[str, Any]) -> _Settings:
    stated = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    if stated.get("model") == "llama":
        stated = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2} | stated
    try:
        return msgspec.convert(stated, _Settings, strict=False)
    except msgspec.ValidationError as cause:
        raise Error(f"its tokenizer's metadata is wrong ({cause}); convert the model again") from cause


def _byte_level(settings: _Settings, ids: dict[str, int]) -> tuple[dict[str, object], bool]:
    if (family := _BYTE_LEVEL.get(settings.pre or "")) is None:
        problem = (
            f"the pre-tokenizer {settings.pre!r} is not supported"
            if settings.pre
            else "it names no pre-tokenizer"
        )
        raise Error(
            f"{problem}, so the model takes only token ids; "
            f"use its safetensors files, or a GGUF file with one of {', '.join(_BYTE_LEVEL)}"
        )
    to_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": not family.pattern,
    }
    steps: list[object] = [{"type": "Digits", "individual_digits": True}] if family.splits_digits else []
    if family.pattern:
        steps.append(
            {"type": "Split", "pattern": {"Regex": family.pattern}, "behavior": "Isolated", "invert": False}
        )
    return {
        "normalizer": {"type": "NFC"} if family.normalises else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, to_bytes]},
        "model": {
            "type": "BPE",
            "vocab": ids,
            "merges": settings.merges,
            "ignore_merges": family.ignores_merges,
        },
        "decoder": to_bytes,
    }, family.adds_bos


def _sentencepiece(settings: _Settings, ids: dict[str, int]) -> tuple[dict[str, object], bool]:
    scores = settings.scores or [0.0] * len(settings.tokens)
    if len(scores) != len(settings.tokens):
        raise Error(f"it has {len(settings.tokens)} tokens but {len(scores)} scores; convert the model again")
    # SentencePiece joins the two neighbours that make the token with the best score. Runs of spaces have
    # equal scores, and grow from the left.
    merges = [
        (text[:cut], text[cut:])
        for text in sorted(ids, key=lambda text: (-scores[ids[text]], -len(text)))
        for cut in range(len(text) - 1, 0, -1)
        if text[:cut] in ids and text[cut:] in ids
    ]
    encoding: list[object] = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoding: list[object] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if settings.add_space_prefix:
        encoding.append({"type": "Prepend", "prepend": _SPACE})
        decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    unknown = settings.text_of(settings.unknown_token_id)
    return {
        "normalizer": {"type": "Sequence", "normalizers": encoding},
        "model": {
            "type": "BPE",
            "vocab": ids,
            "merges": merges,
            "byte_fallback": True,
            "unk_token": unknown,
            "fuse_unk": True,
        },
        "decoder": {"type": "Sequence", "decoders": decoding},
    }, True


def _starting_with(text: str, id: int | None) -> object:
    template = [{"SpecialToken": {"id": text, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": template,
        "pair": [*template, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {text: {"id": text, "ids": [id], "tokens": [text]}},
    }
