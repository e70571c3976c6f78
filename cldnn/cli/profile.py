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
    """Shows each kernel's time, GFLOP/s and GB/s, and its share of the device's limit."""
    request.refuse_to_overwrite(trace, plot)
    if plot and plot.suffix.lower() not in _IMAGES:
        raise Error(f"{str(plot)!r}: cannot tell the kind of image; end the name with one of {_IMAGES}")
    engine = Engine(request.device)
    found = profiling.profile(request.started(engine, profiling=True)[0], runs)
    total = profiling.Total.of(found.kernels)
    if as_json:
        print_json(
            {
                "device": engine.name,
                "limits": asdict(found.limits),
                **asdict(total),
                "kernels": [*map(asdict, found.kernels)],
                "by_kernel": {kernel: asdict(own) for kernel, own in found.by_kernel().items()},
            }
        )
    else:
        _print_tables(found, total)
        click.echo(f"{total.seconds * 1e3:.3f} ms in kernels, on {engine.name} (medians of {runs} runs)")
    if trace:
        save(trace, "the trace", json.dumps(found.trace).encode())
    if plot:
        save(plot, "the plot", found.plot(plot.suffix[1:].lower()))


def _print_tables(found: profiling.Profile, total: profiling.Total) -> None:
    rows = (
        [repr(x.node), x.kernel, *_time(x, total), *_rates(x), _limit(x), x.limited_by] for x in found.kernels
    )
    print_table(["node", "kernel"], ["ms", "share", "GFLOP/s", "GB/s", "of limit", "limited by"], rows)
    click.echo()
    totals = found.by_kernel() | {"all": total}
    rows = ([kernel, *_time(own, total), _limit(own)] for kernel, own in totals.items())
    print_table(["kernel"], ["ms", "share", "of limit"], rows)
    limits = found.limits
    click.echo(
        f"\nMeasured limits: {limits.gigabytes_per_second:,.1f} GB/s, "
        f"and {limits.f32_gflops_per_second:,.0f} GFLOP/s in f32."
    )
    if total.limit_is_estimated:
        click.echo("~ marks an estimated peak: that of the tensor cores, or of 8-bit products.")
    if any(time.share_of_limit > 1 for time in found.kernels):
        click.echo("A kernel can pass 100% if its data stays in a cache, or if it saves arithmetic.")


def _time(time: profiling.KernelTime | profiling.Total, total: profiling.Total) -> list[str]:
    return [f"{time.seconds * 1e3:.3f}", f"{time.seconds / (total.seconds or 1):.1%}"]


def _rates(time: profiling.KernelTime) -> list[str]:
    return [f"{rate:,.1f}" for rate in (time.gflops_per_second, time.gigabytes_per_second)]


def _limit(time: profiling.KernelTime | profiling.Total) -> str:
    return f"{'~' * time.limit_is_estimated}{time.share_of_limit:.0%}"
