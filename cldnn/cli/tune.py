import time
from dataclasses import asdict
from pathlib import Path

import click
from rich.progress import BarColumn, TimeElapsedColumn

from cldnn.cli.options import FILE, model_options
from cldnn.cli.output import json_option, print_json, print_table, progress_bar
from cldnn.cli.request import Request
from cldnn.engine import Engine
from cldnn.primitives.core.errors import Error
from cldnn.topology import from_onnx
from cldnn.training.losses import CrossEntropy
from cldnn.training.optimizers import SGD, Adam, AdamW
from cldnn.training.trainer import Trainer
from cldnn.tuning import entry
from cldnn.tuning.report import Layer, TuningReport, on_progress

_OPTIMIZERS = {"sgd": SGD(lr=0.01, momentum=0.9), "adam": Adam(), "adamw": AdamW()}
_INTERRUPTED = 130


@click.command()
@model_options
@click.option(
    "--output", type=FILE, required=True, metavar="FILE", help="The tuning file to create or add to."
)
@click.option(
    "--budget", type=click.FloatRange(min=0, min_open=True), default=300, show_default=True, metavar="SECONDS"
)
@click.option(
    "--train",
    type=click.Choice([*_OPTIMIZERS]),
    help="Tune a training step with this optimiser, and a cross-entropy on the first output.",
)
@json_option
def tune(request: Request, output: Path, budget: float, train: str | None, as_json: bool) -> None:
    """Measures kernels on this device, and keeps the winners in a file for --tuning."""
    began = time.monotonic()
    with progress_bar("{task.description}", BarColumn(), TimeElapsedColumn()) as progress:
        task = progress.add_task("Loading the model", total=budget)
        token = on_progress.set(
            lambda text: progress.update(task, description=text, completed=time.monotonic() - began)
        )
        try:
            report = _tuned(request, output, began + budget, train)
        except KeyboardInterrupt:
            click.echo(f"Stopped. {str(output)!r} keeps what was measured; run again to go on.", err=True)
            raise click.exceptions.Exit(_INTERRUPTED) from None
        finally:
            on_progress.reset(token)
    if as_json:
        print_json(asdict(report))
    else:
        _print(report)


def _tuned(request: Request, output: Path, deadline: float, train: str | None) -> TuningReport:
    def remaining() -> float:
        return max(deadline - time.monotonic(), 1e-3)

    engine, shapes = Engine(request.device), {id: array.shape for id, array in request.inputs.items()}
    topology = from_onnx(
        request.model, {**shapes, **request.shapes}, train is not None, doubles=request.doubles
    )
    request.complete_inputs(topology)  # Names an input whose shape is open.
    instance = topology._instance()
    if train is None and instance is not None:
        return entry.tune(topology, output, budget=remaining(), device=engine, precision=request.precision)
    if train is None:
        return entry.tune(request.started(engine)[0], output, budget=remaining())
    if instance is None or not instance.outputs:
        raise Error("the model's shapes depend on its inputs' values; train only the part before that")
    loss = CrossEntropy(instance.outputs[0])
    trainer = Trainer(engine, topology, loss, _OPTIMIZERS[train], precision=request.precision)
    return entry.tune(trainer.program, output, budget=remaining())


def _print(report: TuningReport) -> None:
    print_table(["layer", "kernel"], ["before ms", "after ms"], map(_row, report.layers))
    for failure in report.failures:
        click.echo(f"Skipped {failure!r}")
    if report.format:
        click.echo(f"Every node now takes the format {report.format}.")
    click.echo(f"The network: {_ms(report.before)} ms before, {_ms(report.after)} ms after.")
    ending = "Nothing is left to try." if report.is_complete else "Run again to go on."
    click.echo(f"{report.trials} new trials. {ending}")


def _row(layer: Layer) -> list[str]:
    kernel = layer.kernel_after
    if layer.kernel_before not in (None, kernel):
        kernel = f"{layer.kernel_before} -> {kernel}"
    return [repr(layer.id), kernel + ", tuned" * layer.is_tuned, _ms(layer.before), _ms(layer.after)]


def _ms(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:.3f}"
