"""The options that commands share."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click
import numpy as np

from cldnn.cli.request import Request
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.precision import Precision
from cldnn.storage.files import checked_path

FILE = click.Path(dir_okay=False, path_type=Path)

device_option = click.option(
    "--device", help="gpu, cpu, gles, reference, or part of a device's name. By default, the best."
)
precision_option = click.option(
    "--precision", type=click.Choice([*map(str, Precision)]), default="f32", show_default=True
)
runs_option = click.option(
    "--runs", type=click.IntRange(min=1), default=20, show_default=True, help="How many to time."
)


def build_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that runs the network as it is built. It goes above `model_options`."""
    command = click.option("--tuning", type=FILE, metavar="FILE", help="A file that `cldnn tune` wrote.")(
        command
    )
    return click.option(
        "--dump-dir", type=click.Path(path_type=Path), help="A folder for each pass's graph, and the kernels."
    )(command)


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one `Request`."""

    @click.argument("model", type=click.Path(path_type=Path), metavar="MODEL.onnx")
    @click.option(
        "--input",
        "inputs",
        multiple=True,
        callback=_arrays,
        metavar="NAME=FILE.npy",
        help="An input's values.",
    )
    @click.option(
        "--shape",
        "shapes",
        multiple=True,
        callback=_shapes,
        metavar="NAME=1,3,224,224",
        help="An input's shape.",
    )
    @device_option
    @precision_option
    @click.option(
        "--doubles", type=click.Choice(["f64", "f32"]), default="f64", help="f32 computes them as floats."
    )
    @wraps(command)
    def with_request(**given: Any) -> None:
        shared = {field.name: given.pop(field.name) for field in fields(Request) if field.name in given}
        command(Request(**shared), **given)

    return with_request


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
    return {name: _array(checked_path(path, "--input")) for name, path in _pairs(option, texts).items()}


def _array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array = np.asarray(np.lib.format.read_array(file))
    except (OSError, ValueError) as cause:
        raise Error(
            f"{str(path)!r}: cannot read an array ({cause}); give a file that numpy.save wrote"
        ) from cause
    # numpy.save writes bf16 as two bytes of no type.
    return array.view(DType.bf16.numpy) if array.dtype == np.dtype("V2") else array
