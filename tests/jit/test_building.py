"""Packing constants on a second thread, while the driver builds."""

import threading

import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import assemble
from cldnn.jit import building
from support import normal, refused, topology_of


@pytest.fixture
def topology(rng, tmp_path, monkeypatch):
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path))
    layers = []
    for number, source in enumerate(["x", "y0", "y1"]):
        layers += [
            p.Data(f"w{number}", normal(rng, 8, 8)),
            p.FullyConnected(f"y{number}", source, f"w{number}"),
        ]
    return topology_of(layers, {"x": normal(rng, 2, 8)})


def test_an_interrupted_build_stops_the_packing(engine, topology, monkeypatch):
    packed, has_begun, is_over, pack = [], threading.Event(), threading.Event(), assemble.packed_constant

    def slowly(*arguments):
        has_begun.set()
        assert is_over.wait(60)
        packed.append(pack(*arguments))
        return packed[-1]

    def interrupted(steps):
        assert has_begun.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(building, "Event", lambda: is_over)
    monkeypatch.setattr(assemble, "packed_constant", slowly)
    monkeypatch.setattr(engine._backend, "build", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cldnn.compile(topology, engine)
    assert len(packed) == 1


def test_a_failure_to_pack_reaches_the_caller(engine, topology, monkeypatch):
    def failing(*_):
        raise cldnn.Error("it cannot be packed")

    monkeypatch.setattr(assemble, "packed_constant", failing)
    with refused("cannot be packed"):
        cldnn.compile(topology, engine)
