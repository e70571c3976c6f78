from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import click
import numpy as np

from cldnn.cli.options import FILE, build_options, model_options
from cldnn.cli.output import showing_builds
from cldnn.cli.request import Request
from cldnn.network import compile
from cldnn.primitives.core.dtypes import Array, DType, dtype_of
from cldnn.storage.files import save


@click.command()
@build_options
@model_options
@click.option("--output", type=FILE, metavar="FILE.npz", help="For the outputs.")
def run(request: Request, output: Path | None) -> None:
    """Runs a model once, and lists its outputs."""
    request.refuse_to_overwrite(output)
    with showing_builds():
        results = compile(
            request.model, request.device, request.shapes, doubles=request.doubles, **request.options
        ).run(request.inputs)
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
                # The format has no name for bf16, and f32 holds each of its values.
                is_bf16 = dtype_of(array) == DType.bf16
                np.lib.format.write_array(member, array.astype(np.float32) if is_bf16 else array)
    save(path, "the outputs", contents.getvalue())
