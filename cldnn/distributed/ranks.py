"""The ranks of a communicator, which fail together and never wait for one that has left."""

import atexit
import hashlib
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar, cast

import numpy as np
from mpi4py import MPI

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error

T = TypeVar("T")

_POLL_SECONDS = 2e-4
"""MPI's own waits spin, which takes the core from a CPU device."""
_DOZE = 0.01
"""Of the time that the step has taken so far."""
_START_SECONDS = 600
_GRACE_SECONDS = 1
"""The launcher drops the output that it has not yet read."""
_FAILED = -1
_PIECE_BYTES = 2**30
"""Many MPIs count a message's bytes in 31 bits."""

_joined: list["Ranks"] = []


class Ranks:
    def __init__(self, comm: MPI.Intracomm) -> None:
        """It talks over a copy of `comm`, so its messages never meet the user's."""
        self.rank, self.size = comm.rank, comm.size
        self._comm, copying = comm.Idup()
        deadline = time.monotonic() + _START_SECONDS
        while not copying.Test():
            if time.monotonic() > deadline:
                raise Error(f"not all ranks have made their Trainer in {_START_SECONDS} s; see their output")
            time.sleep(_POLL_SECONDS)
        neighbours = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = neighbours.rank
        neighbours.Free()

        self._waits = 0
        self._waits_of_leavers: dict[int, int] = {}
        self._is_in_step = True
        _joined.append(self)
        _leave_on_finalize()

    @classmethod
    def of(cls, comm: MPI.Intracomm) -> "Ranks":
        """All trainers on a communicator share one, since MPI allows only so many copies."""
        if comm.Get_attr(_attribute()) is None:
            comm.Set_attr(_attribute(), cls(comm))
        return cast(Ranks, comm.Get_attr(_attribute()))

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """For this rank's own work before a meeting. If that fails, the others get an error there."""
        try:
            yield
        except Exception as failure:
            self._meet(str(failure) or repr(failure), _FAILED)
            raise

    @contextmanager
    def meeting(self, purpose: str, count: int = 0) -> Iterator[int]:
        """Gives the sum of all ranks' `count`, once they are here for one purpose. Transfers go inside."""
        total, objection = self._meet(purpose, count)
        if objection:
            raise Error(objection)
        self._is_in_step = False
        yield total
        self._is_in_step = True

    def from_first(self, value: T) -> T:
        pickled = b"" if self.rank else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        size = np.array([len(pickled)], np.int64)
        self._wait([self._comm.Ibcast(size)])
        message = np.empty(size, np.uint8) if self.rank else np.frombuffer(pickled, np.uint8)
        self._wait([self._comm.Ibcast(piece) for piece in _pieces(message)])
        return cast(T, pickle.loads(message.data)) if self.rank else value

    def from_all(self, value: T) -> list[T]:
        """For a small value, just after the ranks have met."""
        return self._comm.allgather(value)

    def add_up(self, arrays: Sequence[tuple[Array, Callable[[], bool]]]) -> None:
        """Sums each array over the ranks, in place. Each sets out as soon as its test says it is ready."""
        requests: list[MPI.Request] = []
        began = time.monotonic()
        for array, is_ready in arrays:
            while not is_ready():
                # Transfers advance only inside MPI's calls. With none under way, a long step can doze.
                doze = _DOZE * (time.monotonic() - began) if MPI.Request.Testall(requests) else 0
                time.sleep(max(5 * _POLL_SECONDS, doze))
            requests += (self._comm.Iallreduce(MPI.IN_PLACE, piece) for piece in _pieces(array))
        self._wait(requests)

    def _meet(self, purpose: str, count: int) -> tuple[int, str | None]:
        if not self._is_in_step:
            raise Error("an exchange between the ranks was cut short; start the job again from a checkpoint")
        self._is_in_step = False
        digest = int.from_bytes(hashlib.sha256(ascii(purpose).encode()).digest()[:7])
        own, table = np.array([digest, count], np.int64), np.empty((self.size, 2), np.int64)
        self._wait([self._comm.Iallgather(own, table)])
        digests, counts = table.T

        objection = None
        if _FAILED in counts:
            rank = int(counts.argmin())
            objection = f"rank {rank} failed: {self._comm.allgather(purpose)[rank]}"
        elif rank := int((digests != digests[0]).argmax()):
            purposes = self._comm.allgather(purpose)
            objection = (
                f"rank 0 wants to {purposes[0]}, but rank {rank} to {purposes[rank]}; "
                "make the same calls, in the same order, on every rank"
            )
        self._is_in_step = True
        return int(counts.sum()), objection

    def _wait(self, requests: list[MPI.Request]) -> None:
        while not MPI.Request.Testall(requests):
            self._note_leavers()
            for rank, waits in self._waits_of_leavers.items():
                if waits <= self._waits:
                    raise Error(
                        f"rank {rank} has ended while rank {self.rank} waits for it; "
                        "see its output, and give every rank the same number of steps"
                    )
            time.sleep(_POLL_SECONDS)
        self._waits += 1

    def _note_leavers(self) -> None:
        while message := self._comm.improbe():
            self._waits_of_leavers.update(message.recv())

    def _take_leave(self) -> list[MPI.Request]:
        others = (rank for rank in range(self.size) if rank != self.rank)
        return [self._comm.isend({self.rank: self._waits}, rank) for rank in others]

    def _is_last(self) -> bool:
        self._note_leavers()
        return len(self._waits_of_leavers) == self.size - 1


def _pieces(flat: Array) -> list[Array]:
    length = _PIECE_BYTES // flat.itemsize
    return [flat[start : start + length] for start in range(0, flat.size, length)]


def abort() -> None:
    if MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
        print(f"cldnn: rank {MPI.COMM_WORLD.rank} has failed, so the job ends", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(_GRACE_SECONDS)
        MPI.COMM_WORLD.Abort(1)


@atexit.register
def _leave() -> None:
    """Tells the others, and stays until they leave too, as MPI's own exit would."""
    if MPI.Is_finalized() or hasattr(sys, "last_value"):
        return
    farewells = [request for ranks in _joined for request in ranks._take_leave()]
    while not (MPI.Request.Testall(farewells) and all(ranks._is_last() for ranks in _joined)):
        time.sleep(50 * _POLL_SECONDS)
    if not all(ranks._is_in_step for ranks in _joined):
        if failure := sys.exception():  # `MPI.Finalize()` in a `finally` comes before Python reports it.
            traceback.print_exception(failure)
        abort()
    _joined.clear()


@cache
def _leave_on_finalize() -> None:
    """`MPI.Finalize()` begins by deleting the attributes of `COMM_SELF`, while messages still travel."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave()), None)


@cache
def _attribute() -> int:
    return MPI.Comm.Create_keyval()
