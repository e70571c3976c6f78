"""What the commands share: their options, their inputs, and the progress bar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from cldnn.options import Precision
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import Error
from cldnn.runtime.progress import on_build

F = TypeVar("F", bound=Callable[..., Any])


def model_options(command: F) -> F:
    for decorate in (
        click.option(
            "--precision", type=click.Choice([*map(str, Precision)]), default="f32", show_default=True
        ),
        click.option(
            "--device", help="gpu, cpu, reference, or part of a device's name. By default, the best."
        ),
        click.option(
            "--shape",
            "shapes",
            multiple=True,
            callback=_shapes,
            metavar="NAME=1,3,224,224",
            help="An input's shape.",
        ),
        click.option(
            "--input",
            "inputs",
            multiple=True,
            callback=_arrays,
            metavar="NAME=FILE.npy",
            help="An input's values.",
        ),
        click.argument("model", type=click.Path(path_type=Path), metavar="MODEL.onnx"),
    ):
        command = decorate(command)
    return command


@contextmanager
def showing_builds() -> Iterator[None]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Building kernels", total=None)
        token = on_build.set(lambda done, total: progress.update(task, completed=done, total=total))
        try:
            yield
        finally:
            on_build.reset(token)


def _pairs(option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if "=" not in text or name in pairs:
            raise click.BadParameter(f"{text!r}; write {option.metavar}, once for each name")
        pairs[name] = value
    return pairs


def _shapes(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, list[int]]:
    try:
        return {
            name: [int(size) for size in text.replace("x", ",").split(",") if text]
            for name, text in _pairs(option, texts).items()
        }
    except ValueError as cause:
        raise click.BadParameter(f"{cause}; write {option.metavar}") from cause


def _arrays(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, Array]:
    return {name: _array(Path(path).expanduser()) for name, path in _pairs(option, texts).items()}


def _array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.asarray(np.lib.format.read_array(file))
    except (OSError, ValueError) as cause:
        raise Error(
            f"{str(path)!r}: cannot read an array ({cause}); give a file that numpy.save wrote"
        ) from cause
