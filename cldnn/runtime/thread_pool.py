"""A pool of threads. Python's own refuses work once the main thread has ended, while a server may go on."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

T = TypeVar("T")


class ThreadPool(Executor):
    """A job sees the context variables of whoever submitted it."""

    def __init__(self, size: int) -> None:
        self._size, self._growing, self._is_cancelled = size, Lock(), False
        self._threads: list[Thread] = []
        self._jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        with self._growing:
            if len(self._threads) < self._size:
                (thread := Thread(target=self._serve, name="cldnn", daemon=True)).start()
                self._threads.append(thread)
        outcome = Future[T]()
        self._jobs.put((partial(copy_context().run, function, *arguments, **keywords), outcome))
        return outcome

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_cancelled = cancel_futures
        self._jobs.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            function, outcome = job
            if self._is_cancelled:
                outcome.cancel()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function())
                except BaseException as failure:
                    outcome.set_exception(failure)
            del job, function, outcome  # They may hold buffers.
        self._jobs.put(None)  # For the next thread. Ctrl-C may have kept one from being counted.
