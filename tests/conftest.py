import os
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import cldnn
from cldnn.runtime.opencl import parallel_build
from support import ROOT
from support.devices import GUARANTEED_BY_ES31

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Some tests are programs too, in processes of their own.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:
    # The other workers leave no core to spare.
    parallel_build._MOST_WORKERS = 0

GPU = {"is_cpu": False, "vector_width": 4}
DISGUISES = {
    "cpu": {
        "is_cpu": True,
        "vector_width": 8,
        "compute_units": 3,
        "multiplies_bfloats": False,
        "has_amx": False,
    },
    "gpu": GPU | {"compute_units": 20, "clock_hz": 1e9},
    "small": GPU | {"max_work_group": 32, "local_memory": 2**12, "max_allocation": 2**20},
    "es31": GUARANTEED_BY_ES31,
}


@pytest.fixture(scope="session")
def engine():
    """The best OpenCL device, or the one that $CLDNN_DEVICE names."""
    return cldnn.Engine()


@pytest.fixture
def described_as_gpu(monkeypatch):
    """The default device, whichever kind it is."""
    engine = cldnn.Engine()
    if (device := engine._backend.description).is_cpu:
        monkeypatch.setattr(engine._backend, "description", replace(device, **GPU, compute_units=20))
    return engine


@pytest.fixture(scope="session")
def gles():
    try:
        return cldnn.Engine("gles")
    except cldnn.Error as missing:
        pytest.skip(str(missing))


@pytest.fixture(params=["reference", "device"])
def each_engine(request, engine):
    return engine if request.param == "device" else cldnn.Engine("reference")


@pytest.fixture
def only_thorough(pytestconfig):
    if not pytestconfig.getoption("thorough"):
        pytest.skip("it needs --thorough")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every case, where CI runs a part")
    parser.addoption("--graphs", default="8", metavar="START:END", help="the seeds of random graphs to run")
    parser.addoption(
        "--plans", default="40", metavar="START:END", help="the seeds of large graphs to compile"
    )
    parser.addoption("--as", choices=DISGUISES, dest="disguise", help="describe the device as another kind")


def pytest_configure(config):
    # What is measured beside other tests would make the choice of kernels a matter of chance.
    unmeasured = {"measured_bandwidth": None, "measured_launch_seconds": None}
    backend, disguise = cldnn.Engine()._backend, DISGUISES.get(config.getoption("disguise"), {})
    backend.description = replace(backend.description, **unmeasured, **disguise)


def pytest_collection_modifyitems(config, items):
    cases = defaultdict(list)
    for item in () if config.getoption("thorough") else items:
        if marker := item.get_closest_marker("cases"):
            cases[item.function, *marker.args].append(item)
    for (_, count), own in cases.items():
        kept = {-1 - turn * len(own) // count for turn in range(count)}
        for position in set(range(-len(own), 0)) - kept:
            own[position].add_marker(pytest.mark.skip("it needs --thorough"))


def pytest_report_header():
    return f"device: {cldnn.Engine().name}"
