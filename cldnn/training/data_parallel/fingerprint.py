"""Tells whether two ranks have built the same training step."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import fields

import numpy as np

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.training.graphs import Recipe


def fingerprint_of(graph: Graph, recipe: Recipe, precision: str) -> dict[str, str]:
    """All that a step's outcome depends on, but for its inputs and its variables' values."""
    settings = {f"the setting {x.name}": repr(getattr(recipe, x.name)) for x in fields(recipe) if x.repr}
    return {"the precision": str(precision), **settings, **{f"node {x.id!r}": _of_node(x) for x in graph}}


def require_equal(own: Mapping[str, str], first: Mapping[str, str], rank: int) -> None:
    for part in {**first, **own}:
        if own.get(part) != first.get(part):
            raise Error(
                f"the ranks have different models: {part} is {first.get(part, 'absent')} on rank 0, and "
                f"{own.get(part, 'absent')} on rank {rank}; build one model, and seed any random Data"
            )


def checksum(array: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()[:12]


def _of_node(node: Node) -> str:
    # A custom primitive's functions print with their addresses.
    text = f"{re.sub(r' at 0x[0-9a-fA-F]+', '', repr(node.primitive))} of {node.layout}"
    if node.is_constant:
        text += f" with checksum {checksum(node.values)}"
    return text
