import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from cldnn.cli.generate import language_model_options, load_model, opening, print_reply


@click.command()
@language_model_options
def chat(model: str, system: str | None, **options: Any) -> None:
    """Chats with a language model. Each line is a message.

    MODEL is a Hugging Face id, a folder or a GGUF file. Ctrl-C ends a reply, and Ctrl-D leaves.
    """
    from cldnn.llm.model import ContextFullError

    loaded, sampling = load_model(model, options)
    loaded._text.template()  # A model that cannot chat says so before the user has typed.
    history = opening(system)
    for line in _typed_lines() if sys.stdin.isatty() else _piped_lines():
        if not line.strip():
            continue
        asked = [*history, {"role": "user", "content": line}]
        reply: list[str] = []
        try:
            with suppress(KeyboardInterrupt):
                print_reply(loaded, loaded.chat(asked, **sampling), reply)
            history = [*asked, {"role": "assistant", "content": "".join(reply)}]
        except ContextFullError as error:
            if not sys.stdin.isatty():  # Nobody is there to see that later answers lack the history.
                raise
            click.echo(f"Error: {error}\nA new conversation begins.", err=True)
            history = opening(system)


def _piped_lines() -> Iterator[str]:
    with click.open_file("-", encoding="utf-8-sig", errors="replace") as lines:
        yield from (line.rstrip("\r\n") for line in lines)


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):  # Windows has none, and its console edits lines itself.
        import readline  # noqa: F401
    click.secho("Ctrl-C ends a reply, and Ctrl-D leaves.", err=True, dim=True)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            # `input` would write its prompt into a redirected output.
            if not sys.stdout.isatty():
                click.echo("> ", nl=False, err=True)
            line = input("> " if sys.stdout.isatty() else "")
            yield line.encode(errors="replace").decode()  # A terminal may send half of a character.
    click.echo(err=True)
