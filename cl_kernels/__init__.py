"""The kernel templates, and the headers that they share.

`generic/` runs on any device, and `cpu/`, `gpu/` and `nvidia/` on those. `include/` has the headers. All
build as OpenCL C 1.2 with no extension; some use more where a device has it. `glsl/` has the portable
kernels as OpenGL ES 3.1 shaders: `NAME.comp` for a template `NAME.cl`, and `NAME.glsl` for a header.

To add a kernel, write a template in its device's folder. Start it with a comment that lists the macros and
generated functions that it expects, such as `finish()`. Then write the candidate that defines those, as
docs/architecture.md describes.
"""

import re
from collections.abc import Mapping
from functools import cache
from importlib import resources


@cache
def read(name: str) -> str:
    """The text of a file, with its includes expanded, so that the source alone identifies the kernel."""
    text = resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda line: read(line[1]), text, flags=re.MULTILINE)


def defining(macros: Mapping[str, object]) -> str:
    """A `#define` line for each macro."""
    return "\n".join(f"#define {name} {value}" for name, value in macros.items())


def shader(*sections: str) -> str:
    """The source of a compute shader."""
    return "\n\n".join(["#version 310 es", *sections])
