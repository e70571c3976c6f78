"""The command line. Each command has a file."""

from typing import Any

import click

from cldnn.cli.bench import bench
from cldnn.cli.cache import cache
from cldnn.cli.chat import chat
from cldnn.cli.devices import devices
from cldnn.cli.explain import explain
from cldnn.cli.generate import generate
from cldnn.cli.profile import profile
from cldnn.cli.run import run
from cldnn.cli.tune import tune
from cldnn.cli.verify import verify
from cldnn.primitives.core.errors import Error


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands, commands=[run, generate, chat, bench, tune, devices, explain, profile, verify, cache]
)
@click.version_option(package_name="cldnn")
def main() -> None:
    """Runs ONNX models and language models on any OpenCL device."""
