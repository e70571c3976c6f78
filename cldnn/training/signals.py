"""Holds back Ctrl-C and its like while a trainer is between two states."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPPING = [x for x in signal.Signals if x.name in {"SIGINT", "SIGTERM", "SIGALRM", "SIGUSR1", "SIGUSR2"}]
"""Those that people and job schedulers stop a run with. Their handlers raise, or save a checkpoint."""


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Python's handlers run after the block. A signal mask would not do, since any thread takes a signal."""
    is_main = threading.current_thread() is threading.main_thread()  # No other runs handlers.
    handlers = {int(x): handler for x in _STOPPING if is_main and callable(handler := signal.getsignal(x))}
    arrived: dict[int, FrameType | None] = {}
    is_deferring = True

    def defer(number: int, frame: FrameType | None) -> None:
        if is_deferring:
            arrived[number] = frame
        else:  # A signal can cut the restoring short.
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, defer)
        yield
    finally:
        is_deferring = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in arrived.items():
            handlers[number](number, frame)
