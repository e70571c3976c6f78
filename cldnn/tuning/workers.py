"""Child processes that build and run kernels, so that a crash or a hang costs only one trial."""

import pickle
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Launch
from cldnn.primitives.core.errors import Error
from cldnn.runtime.cores import usable_cores
from cldnn.runtime.opencl.parallel_build import start_module
from cldnn.runtime.thread_pool import ThreadPool
from cldnn.tuning.measurer import Measurer

A = ParamSpec("A")
T = TypeVar("T")

BUILD_SECONDS = 60.0
LEAST_PATIENCE = 10.0
"""No run is taken for a hang before so many seconds."""
_START_SECONDS = 120.0
_MOST_WORKERS = 16
_LONGEST_MESSAGE = 300


class TrialError(Exception):
    """A call to a worker failed, crashed it or hung."""


class OutOfTimeError(Exception):
    """The budget ended first, which says nothing about the kernel."""


class Worker:
    """One child process. It starts on the first call, and again after a crash."""

    def __init__(self, device: DeviceDescription) -> None:
        self.deadline = float("inf")
        self._device = device
        self._process: subprocess.Popen[bytes] | None = None

    def call(
        self,
        patience: float,
        method: Callable[Concatenate[Measurer, A], T],
        *arguments: A.args,
        **_: A.kwargs,
    ) -> T:
        """Calls a `Measurer` method in the child. It counts as hung after `patience` seconds."""
        if self._process is None:
            device = self._device.name, str(self._device.compute_units)
            self._process = start_module("cldnn.tuning.worker_main", device, subprocess.PIPE, subprocess.PIPE)
            try:
                self._exchange(None, _START_SECONDS)
            except TrialError as failure:
                raise Error(
                    f"no measuring process could open {self._device.name} ({failure}); free its memory"
                ) from None
        value, problem = self._exchange((method.__name__, arguments), patience)
        if problem is not None:
            if method is not Measurer.build:
                self.stop()  # A wrong kernel may have written anywhere.
            raise TrialError(" ".join(problem.split())[:_LONGEST_MESSAGE])
        return cast(T, value)

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()

    def _exchange(self, message: object, patience: float) -> Any:
        process = self._process
        assert process
        assert process.stdin
        assert process.stdout
        allowed, began = min(patience, self.deadline - time.monotonic()), time.monotonic()
        if allowed <= 0:
            self.stop()
            raise OutOfTimeError
        watchdog = threading.Timer(allowed, process.kill)
        watchdog.daemon = True  # Ctrl-C can come before it is cancelled, and the exit would wait for it.
        watchdog.start()
        try:
            if message is not None:
                pickle.dump(message, process.stdin, protocol=5)
                process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            if time.monotonic() - began < allowed:
                raise TrialError(f"it crashed the process, with status {process.returncode}") from None
            raise (
                TrialError(f"it hung for {patience:.0f} s") if allowed == patience else OutOfTimeError
            ) from None
        finally:
            watchdog.cancel()


class WorkerPool:
    """All workers build kernels in parallel. Only the first measures, and only while the others are idle."""

    def __init__(self, device: DeviceDescription) -> None:
        self.workers = [Worker(device) for _ in range(min(usable_cores(), _MOST_WORKERS))]
        self.measurer = self.workers[0]
        self._threads = ThreadPool(len(self.workers))
        self._idle = SimpleQueue[Worker]()
        self._failures: dict[Kernel, str | None] = {}
        for worker in self.workers:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_at(0)
        for worker in self.workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self.workers:
            worker.stop()

    def end_at(self, deadline: float) -> None:
        for worker in self.workers:
            worker.deadline = deadline

    def build_ahead(self, launches: Sequence[Launch]) -> None:
        """Builds the kernels in parallel, into the kernel cache, and notes those that fail."""
        new = {launch.kernel: launch for launch in launches if launch.kernel not in self._failures}
        self._failures.update(zip(new, self._threads.map(self._failure_to_build, new.values()), strict=True))

    def build(self, launches: Sequence[Launch]) -> None:
        """Loads the kernels in the measuring worker, so that build time is never mistaken for a hang."""
        self.build_ahead(launches)
        if failure := next(filter(None, (self._failures[launch.kernel] for launch in launches)), None):
            raise TrialError(failure)
        self.measurer.call(BUILD_SECONDS * max(1, len(launches)), Measurer.build, launches)

    def _failure_to_build(self, launch: Launch) -> str | None:
        worker = self._idle.get()
        try:
            worker.call(BUILD_SECONDS, Measurer.build, [launch])
        except TrialError as failure:
            return str(failure)
        finally:
            self._idle.put(worker)
        return None


def patience(expected_seconds: float) -> float:
    """The timeout for work that should take `expected_seconds`."""
    return LEAST_PATIENCE + 50 * expected_seconds
