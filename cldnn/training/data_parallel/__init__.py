"""A training step that is shared between MPI ranks."""

from typing import TYPE_CHECKING

from cldnn import distributed

if TYPE_CHECKING:
    from cldnn.training.data_parallel.replicas import Replicas

SHARE = "<share>"
"""An input of a rank's step: its fraction of the whole batch."""


def replicas_on(comm: object) -> "Replicas | None":
    """None for a process that is on its own."""
    if comm is None:
        return None
    checked = distributed.checked_communicator(comm)
    from cldnn.distributed.ranks import Ranks
    from cldnn.training.data_parallel.replicas import Replicas

    return Replicas(Ranks.of(checked)) if checked.size > 1 else None
