"""The OpenCL C sources. All build as OpenCL C 1.2 with no extension. Some use more where a device has it."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import resources


@cache
def read(name: str) -> str:
    """With the files that it includes in place, so that a source holds all that it depends on."""
    text = resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda line: read(line[1]), text, flags=re.MULTILINE)


def defining(macros: Mapping[str, object]) -> str:
    return "\n".join(f"#define {name} {value}" for name, value in macros.items())
