from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import click
import numpy as np

from cldnn.cli.common import model_options, showing_builds
from cldnn.files import write_atomically
from cldnn.network import compile
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import Error


@click.command()
@model_options
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.npz", help="For the outputs."
)
def run(
    model: Path,
    inputs: dict[str, Array],
    shapes: dict[str, list[int]],
    device: str | None,
    precision: str,
    output: Path | None,
) -> None:
    """Runs a model once, and lists its outputs."""
    if output and output.exists() and model.exists() and output.samefile(model):
        raise Error(f"{str(output)!r} is the model itself; choose another output")
    with showing_builds():
        results = compile(model, device, shapes, precision=precision).run(inputs)
    if output:
        _save(output, results)
    for name, array in results.items():
        values = " ".join(np.array2string(array.ravel(), threshold=6, precision=5).split())
        click.echo(f"{name!r}: {array.dtype} {array.shape} {values}")


def _save(path: Path, arrays: dict[str, Array]) -> None:
    # numpy.savez takes the names as keywords, and so cannot save an output that is called "file".
    contents = BytesIO()
    with ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
    try:
        write_atomically(path.resolve(), contents.getvalue(), durable=False)
    except OSError as cause:
        raise Error(
            f"{str(path)!r}: cannot write the outputs ({cause.strerror}); choose another path"
        ) from cause
