import json
from dataclasses import asdict
from pathlib import Path

import click

from cldnn.cli.options import FILE, build_options, model_options, runs_option
from cldnn.cli.output import json_option, print_json, print_table
from cldnn.cli.request import Request
from cldnn.engine import Engine
from cldnn.inspection import profiling
from cldnn.primitives.core.errors import Error
from cldnn.storage.files import save

_IMAGES = (".png", ".svg", ".pdf")


@click.command()
@build_options
@model_options
@runs_option
@click.option("--trace", type=FILE, metavar="FILE.json", help="For a timeline that Perfetto opens.")
@click.option("--plot", type=FILE, metavar="FILE.png", help="For a chart of the slowest nodes.")
@json_option
def profile(request: Request, runs: int, trace: Path | None, plot: Path | None, as_json: bool) -> None:
    """Shows each kernel's time, GFLOP/s and GB/s."""
    request.refuse_to_overwrite(trace, plot)
    if plot and plot.suffix.lower() not in _IMAGES:
        raise Error(f"{str(plot)!r}: cannot tell the kind of image; end the name with one of {_IMAGES}")
    engine = Engine(request.device)
    found = profiling.profile(request.started(engine, profiling=True)[0], runs)
    total = sum(kernel.seconds for kernel in found.kernels)
    if as_json:
        print_json({"device": engine.name, "seconds": total, "kernels": [*map(asdict, found.kernels)]})
    else:
        rows = (_row(kernel, total) for kernel in found.kernels)
        print_table(["node", "kernel"], ["ms", "share", "GFLOP/s", "GB/s"], rows)
        click.echo(f"{total * 1e3:.3f} ms in kernels, on {engine.name} (medians of {runs} runs)")
    if trace:
        save(trace, "the trace", json.dumps(found.trace).encode())
    if plot:
        save(plot, "the plot", found.plot(plot.suffix[1:].lower()))


def _row(time: profiling.KernelTime, total: float) -> list[str]:
    rates = (f"{rate:,.1f}" for rate in (time.gflops_per_second, time.gigabytes_per_second))
    return [
        repr(time.node),
        time.kernel,
        f"{time.seconds * 1e3:.3f}",
        f"{time.seconds / (total or 1):.1%}",
        *rates,
    ]
