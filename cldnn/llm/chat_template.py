"""Writes a conversation as a prompt, as transformers does. A template is untrusted, and runs sandboxed."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cldnn.primitives.core.errors import Error


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        functions = {
            "raise_exception": _refuse,
            "strftime_now": lambda format: datetime.now().strftime(format),
        }
        try:
            self._template = environment.from_string(source, {**special_tokens, **functions})
        except TemplateSyntaxError as cause:
            raise Error(
                f"its chat template has an error in line {cause.lineno} ({cause.message}); "
                "correct it, or use `complete` or --raw"
            ) from cause

    def render(self, messages: list[dict[str, Any]]) -> str:
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None
            )
        except Error:
            raise
        except Exception as cause:  # A template is a program, and can fail in any way.
            raise Error(
                f"its chat template failed on these messages ({cause!r}); change them or the template"
            ) from cause


def _refuse(message: object) -> NoReturn:
    raise Error(f"its chat template refuses these messages: {message!r}")


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
