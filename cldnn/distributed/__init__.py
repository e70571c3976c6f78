"""Data-parallel training over MPI. Only this package imports mpi4py."""

import atexit
import sys
from typing import TYPE_CHECKING

from cldnn.primitives.core.errors import Error

if TYPE_CHECKING:
    from cldnn.training.data_parallel.replicas import Replicas

SHARE = "<share>"
"""An input of a rank's step: its fraction of the whole batch."""


def replicas_on(comm: object) -> "Replicas | None":
    """None for a process that is on its own."""
    if comm is None:
        return None
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise Error(f"comm takes a communicator of mpi4py, such as MPI.COMM_WORLD, not {comm!r}")
    from cldnn.training.data_parallel.replicas import Replicas

    return Replicas(comm) if comm.size > 1 else None


@atexit.register
def _end_a_failed_job() -> None:
    """After an uncaught exception, MPI's own exit would wait for the ranks that are waiting for this one."""
    if "mpi4py.MPI" in sys.modules and hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        from cldnn.distributed.ranks import abort

        abort()
