"""Collectives over MPI that fail together, and never hang. Only this package imports mpi4py."""

import atexit
import sys
from typing import TYPE_CHECKING, cast

from cldnn.primitives.core.errors import Error

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def checked_communicator(comm: object) -> "Intracomm":
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise Error(f"comm takes a communicator of mpi4py, such as MPI.COMM_WORLD, not {comm!r}")
    return cast("Intracomm", comm)


def is_one_of_several() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1


@atexit.register
def _end_a_failed_job() -> None:
    """After an uncaught exception, MPI's own exit would wait for the ranks that are waiting for this one."""
    if "mpi4py.MPI" in sys.modules and hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        from cldnn.distributed.ranks import abort

        abort()
