"""Tables for people, JSON for programs, and progress on standard error."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn
from rich.table import Column, Table
from rich.text import Text

from cldnn.runtime.progress import on_build

_BUILDING = "Building kernels"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_text(text: str) -> None:
    """At once, and as it is. A terminal would obey control characters, so it gets them spelt out."""
    if sys.stdout.isatty():
        text = _CONTROLS.sub(lambda found: "" if found[0] == "\r" else repr(found[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "replace").decode(encoding))
    sys.stdout.flush()


def print_table(words: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Cells are never read as markup."""
    columns = (Column(header, overflow="fold") for header in words)
    table = Table(
        *columns, *(Column(header, justify="right", no_wrap=True) for header in numbers), box=box.SIMPLE_HEAD
    )
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def progress_bar(*columns: ProgressColumn | str) -> Progress:
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def showing_builds(meanwhile: str = _BUILDING) -> Iterator[None]:
    """`meanwhile` is shown while no kernel is being built."""
    with progress_bar(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        task = progress.add_task(meanwhile, total=None)

        def show(done: int, total: int) -> None:
            progress.update(
                task, completed=done, total=total, description=_BUILDING if done < total else meanwhile
            )

        token = on_build.set(show)
        try:
            yield
        finally:
            on_build.reset(token)
