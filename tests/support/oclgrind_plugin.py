"""What `under_oclgrind` adds to pytest.

Oclgrind keeps a freed buffer's record of initialised bytes for the next one at that address, and takes any
copy into a buffer for its whole contents. So here no buffer is freed, and each is filled at once.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

from cldnn.runtime import measurement
from cldnn.runtime.opencl.queue import OpenclQueue
from support.samples import SAMPLES

BUFFERS = []
# The largest samples, by the shape of their `x`, would take it minutes on each kernel.
SMALLER = {
    (1, 136, 9, 15): {"inputs": {"x": (1, 34, 6, 5)}, "constants": {"w": (36, 34, 3, 3)}},
    (2, 40, 7, 9): {"inputs": {"x": (1, 40, 5, 6)}},
    (5, 32, 11, 13): {"inputs": {"x": (2, 32, 3, 5), "grad": (2, 72, 3, 5)}},
    (2, 3, 70, 32): {
        "inputs": {"x": (2, 3, 7, 32), "key": (2, 3, 13, 32), "value": (2, 3, 13, 16), "mask": (2, 1, 1, 13)}
    },
}
SAMPLES[:] = (replace(sample, **SMALLER.get(sample.inputs["x"], {})) for sample in SAMPLES)


def keeping(make):
    def kept(*arguments):
        BUFFERS.append(make(*arguments))
        return BUFFERS[-1]

    return kept


OpenclQueue.allocate, OpenclQueue.buffer_of = keeping(OpenclQueue.allocate), keeping(OpenclQueue.buffer_of)
OpenclQueue.repeating = lambda queue, pattern, nbytes: queue.buffer_of(
    np.resize(pattern.view(np.uint8), nbytes)
)
# The test of speed copies buffers that hold nothing, and after 1,000 reports Oclgrind makes no more.
measurement.copying_speeds = lambda backend, device: (1e9, 1e-5)


def pytest_collection_modifyitems(items):
    """The check for uninitialised values crashes on the constants that describe packed weights."""
    wants_packed = "OCLGRIND_UNINITIALIZED" not in os.environ
    items[:] = (x for x in items if wants_packed == ("[encoded_" in x.nodeid or "[prologue_" in x.nodeid))


@pytest.fixture(autouse=True)
def without_reports(capfd):
    """It only prints what it finds."""
    yield
    if "\tKernel: " in (reports := capfd.readouterr().err):
        pytest.fail(reports[:4000], pytrace=False)
