from dataclasses import asdict

import click

from cldnn.cli.options import build_options, model_options
from cldnn.cli.output import json_option, print_json
from cldnn.cli.request import Request
from cldnn.engine import Engine
from cldnn.inspection import verification
from cldnn.primitives.core.errors import node_error


@click.command()
@build_options
@model_options
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    help="As a fraction of a node's largest value. By default 1e-4; tf32 5e-3, f16 2e-2, bf16 0.1.",
)
@json_option
def verify(request: Request, tolerance: float | None, as_json: bool) -> None:
    """Compares each node with the reference engine, and names the first that differs or overflows."""
    verdict = verification.verify(request.started(Engine(request.device))[0], tolerance)
    fault = verdict.first_fault
    if as_json:
        print_json({"agrees": fault is None, "first_fault": fault and asdict(fault), **asdict(verdict)})
    elif fault is None:
        worst = max((finding.error or 0 for finding in verdict.nodes), default=0)
        click.echo(f"All {len(verdict.nodes)} nodes agree with the reference engine, within {worst:.1e}.")
        for output in verdict.outputs:
            click.echo(f"{output.node!r}: within {output.error:.1e}")
    if fault:
        raise node_error(fault.node, str(fault.fault))
