"""How large a topology may be. `docs/limits.md` lists these, and those of single primitives."""

from cldnn.primitives.core.errors import Error

MAX_RANK = 16
MAX_NODES = 200_000
MAX_NESTING = 24
"""Protocol buffers cannot hold a model that is nested much deeper."""


def require_few_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise Error(f"it comes to over {MAX_NODES:,} nodes; shorten its loops, or split the network")


def require_shallow(depth: int) -> None:
    if depth > MAX_NESTING:
        raise Error(f"branches and loops are nested over {MAX_NESTING} deep; flatten them")
