"""A worker process, which serves calls to a `Measurer`. Its arguments are the device and its threads."""

import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any

from cldnn.primitives.core.errors import Error
from cldnn.runtime.opencl.discovery import choose_device
from cldnn.tuning.measurer import Measurer


def listen(calls: SimpleQueue[Any]) -> None:
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)  # The tuner is gone. A kernel that hangs must not outlive it.


def serve() -> None:
    answers, calls = os.fdopen(os.dup(1), "wb"), SimpleQueue[Any]()
    os.dup2(2, 1)  # Drivers and kernels may print.
    threading.Thread(target=listen, args=(calls,), daemon=True).start()
    measurer = Measurer(choose_device(sys.argv[1].casefold(), threads=int(sys.argv[2])))
    answer: tuple[object, str | None] = None, None
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        method, arguments = calls.get()
        try:
            answer = getattr(measurer, method)(*arguments), None
        except Error as error:
            answer = None, str(error)


if __name__ == "__main__":
    serve()
