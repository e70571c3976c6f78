"""The kernels for AMX. A CPU that lacks it runs all but the instructions, for which a header stands in."""

from dataclasses import replace

import pytest
import test_named_sizes
from test_every_kernel import VARIANTS, check_served

from cldnn import cl_kernels
from support import ROOT

KERNELS = "bf16_amx", "int8_amx"


@pytest.fixture
def amx(engine, monkeypatch):
    description, read = engine._backend.description, cl_kernels.read
    if not description.is_cpu or "Portable" not in description.driver:
        pytest.skip("it is for CPUs under PoCL")
    if not description.has_amx:
        stand_in = (ROOT / "tests/data/without_amx.h").read_text()
        monkeypatch.setattr(cl_kernels, "read", lambda name: stand_in if name == "cpu/amx.h" else read(name))
        monkeypatch.setattr(engine._backend, "description", replace(description, has_amx=True))
    return engine


@pytest.mark.parametrize("turn", range(len(VARIANTS)))
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.cases(2)
def test_loaders_and_epilogues(amx, pytestconfig, kernel, turn):
    check_served(amx, kernel, turn, pytestconfig.getoption("thorough"))


@pytest.mark.parametrize(("kernel", "use"), [(x, use) for x in KERNELS for use in test_named_sizes.USES[x]])
@pytest.mark.cases(2)
def test_named(amx, monkeypatch, rng, kernel, use):
    test_named_sizes.test_candidate(amx, monkeypatch, rng, kernel, use)
