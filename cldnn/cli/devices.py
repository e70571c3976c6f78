import platform
from dataclasses import asdict

import click

from cldnn.cli.output import json_option, print_json, print_table
from cldnn.kernel_selector.device import EngineType
from cldnn.primitives.core.errors import Error
from cldnn.runtime.gles import discovery as gles
from cldnn.runtime.opencl.discovery import installation_advice, survey


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """Lists the OpenCL and OpenGL ES devices, and tries a build on each."""
    found = [*survey(), *((device, None) for device in gles.survey())]
    # A software OpenGL ES driver is used only when it is asked for.
    is_usable = gles.hardware_device() or any(
        not problem and d.engine == EngineType.ocl for d, problem in found
    )
    advice = None if is_usable else installation_advice(platform.system(), platform.machine(), "")
    if as_json:
        listed = [
            asdict(device) | {"can_build": not problem, "problem": problem} for device, problem in found
        ]
        print_json({"devices": listed, "advice": advice})
    elif found:
        rows = (
            (
                d.name,
                "cpu" if d.is_cpu else "gpu",
                d.driver,
                problem or "yes",
                f"{d.compute_units}",
                f"{d.global_memory / 2**30:.1f}",
            )
            for d, problem in found
        )
        print_table(["device", "type", "driver", "builds"], ["units", "GiB"], rows)
    if advice:
        raise Error(f"no OpenCL device can build a kernel. {advice}")
