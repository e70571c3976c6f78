"""The tokenizer, chat template and stop tokens in a folder that transformers saved."""

from pathlib import Path
from typing import Any

import msgspec

from cldnn.llm.folder_weights import CONFIG
from cldnn.llm.reading import naming, read_optional_json, read_text
from cldnn.llm.vocabulary import Vocabulary
from cldnn.primitives.core.errors import Error

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
GENERATION_CONFIG, SPECIAL_TOKENS, TEMPLATE = (
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


class _AddedToken(msgspec.Struct):
    content: str
    special: bool = False


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class _Settings(msgspec.Struct):
    chat_template: str | list[_NamedTemplate] | dict[str, str] | None = None
    added_tokens_decoder: dict[int, _AddedToken] | None = None


def folder_stop_ids(folder: Path) -> list[int]:
    for path in folder / GENERATION_CONFIG, folder / CONFIG:
        if (stated := read_optional_json(path).get("eos_token_id")) is not None:
            ids = stated if isinstance(stated, list) else [stated]
            if not all(isinstance(id, int) for id in ids):
                raise Error(f"{str(path)!r}: eos_token_id takes an id or a list of ids, not {stated!r}")
            return ids
    return []


def folder_vocabulary(folder: Path) -> Vocabulary:
    if not (folder / TOKENIZER).exists():
        raise Error(
            f"{str(folder)!r}: it has no {TOKENIZER}, so the model takes only token ids; add that file, "
            "as transformers' AutoTokenizer.save_pretrained writes it"
        )
    document = read_optional_json(folder / TOKENIZER_CONFIG)
    with naming(folder / TOKENIZER_CONFIG):
        try:
            settings = msgspec.convert(document, _Settings, str_keys=True)
        except msgspec.ValidationError as cause:
            raise Error(f"a setting is wrong ({cause}); correct it") from cause
    added = settings.added_tokens_decoder or {}
    return Vocabulary(
        tokenizer=read_text(folder / TOKENIZER).encode(),
        special_tokens=_special_tokens(read_optional_json(folder / SPECIAL_TOKENS))
        | _special_tokens(document),
        chat_template=read_text(folder / TEMPLATE) if (folder / TEMPLATE).exists() else _template(settings),
        added_tokens=[(id, token.content, token.special) for id, token in sorted(added.items())],
    )


def _special_tokens(document: dict[str, Any]) -> dict[str, str]:
    texts = {
        key: value.get("content") if isinstance(value, dict) else value for key, value in document.items()
    }
    return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}


def _template(settings: _Settings) -> str | None:
    stated = settings.chat_template
    if isinstance(stated, list):
        stated = {each.name: each.template for each in stated}
    return stated.get("default") if isinstance(stated, dict) else stated
