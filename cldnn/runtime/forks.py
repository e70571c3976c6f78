"""Keeps a forked child from waiting for ever: the driver's threads, and those that held locks, are gone."""

import _thread
import os
import sys
from functools import cache, cached_property
from typing import NoReturn
from weakref import WeakSet

from cldnn.primitives.core.errors import Error


@cache
def _first_user() -> int:
    return os.getpid()


def refuse_forked() -> None:
    """A driver's threads do not survive a fork, so a child would wait for them for ever."""
    if os.getpid() != _first_user():
        raise forked("a device cannot be used in a process forked after its first use")


def forked(problem: str) -> Error:
    return Error(f"{problem}; start workers with multiprocessing.get_context('spawn')")


class ForkSafeLock(_thread.RLock):  # type: ignore[misc]
    """Re-entrant. Taking and releasing it runs no Python, so Ctrl-C cannot leave it held."""

    def __init__(self) -> None:
        _locks.add(self)


class _Abandoned(ForkSafeLock):  # type: ignore[misc]
    """What it guards may be half changed."""

    def __enter__(self, *_: object) -> NoReturn:
        raise forked("this process was forked while another thread was using the network or trainer")


_locks = WeakSet[ForkSafeLock]()


def _abandon_held_locks() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock.__class__ = _Abandoned


def _renew_property_locks() -> None:
    """Python 3.11's `cached_property` has one lock for all instances, and compiling often holds it."""
    modules = [
        it for name, it in sys.modules.items() if it and name.startswith(("cldnn.", "networkx.classes."))
    ]
    classes = {it for module in modules for it in vars(module).values() if isinstance(it, type)}
    for member in (it for owner in classes for it in vars(owner).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = _thread.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_held_locks)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
