import time
import timeit
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from cldnn.cli.common import model_options, showing_builds
from cldnn.engine import Engine
from cldnn.network import compile
from cldnn.primitives.dtypes import FLOATS, Array
from cldnn.primitives.errors import node_error
from cldnn.template import Declared
from cldnn.topology import from_onnx


@click.command()
@model_options
@click.option("--runs", type=click.IntRange(min=1), default=20, show_default=True, help="How many to time.")
def bench(
    model: Path,
    inputs: dict[str, Array],
    shapes: dict[str, list[int]],
    device: str | None,
    precision: str,
    runs: int,
) -> None:
    """Times a model. Inputs that are not given are random or, if they are integers, ones."""
    engine, start = Engine(device), time.perf_counter()
    with showing_builds():
        topology = from_onnx(model, shapes)
        declared = topology._template().inputs
        inputs |= {name: _made_up(name, input) for name, input in declared.items() if name not in inputs}
        network = compile(topology, engine, precision=precision)
        network.run(inputs)
    click.echo(f"Device: {engine.name}, {engine.driver}")
    click.echo(f"First result: {time.perf_counter() - start:.2f} s")
    click.echo(f"Device memory: {network.program.device_bytes / 1e6:,.1f} MB")

    def on_the_device() -> None:
        network.execute()
        engine.finish()

    click.echo(f"A run, with its copies: {_timed(lambda: network.run(inputs), runs)}")
    click.echo(f"A run, on the device: {_timed(on_the_device, runs)}")


def _made_up(name: str, input: Declared) -> Array:
    if (shape := input.fixed_shape) is None:
        raise node_error(name, f"its shape {input.shape} is open; settle it with --shape or --input")
    values = np.random.default_rng(0).standard_normal(shape) if input.dtype in FLOATS else np.ones(shape)
    return values.astype(input.dtype.numpy)


def _timed(work: Callable[[], object], runs: int) -> str:
    least, median, most = np.percentile(timeit.repeat(work, number=1, repeat=runs), (0, 50, 100)) * 1e3
    return f"{median:.3f} ms (median of {runs}, from {least:.3f} to {most:.3f})"
