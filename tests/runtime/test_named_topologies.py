"""Topologies with named sizes: validation before any input is known, and sizes of 0."""

import numpy as np

import cldnn
from cldnn import primitives as p
from support import assert_close, normal, refused
from support.onnx_models import model_of


def declared(id, *shape):
    return p.InputLayout(id, cldnn.Layout("f32", "bfyx", shape))


def test_validation_passes_what_fits_at_some_sizes_and_tells_what_it_tried():
    image, filters = declared("x", "batch", 3, "height", "width"), p.Data("w", np.ones((4, 3, 100, 3)))
    assert cldnn.validate(cldnn.Topology(image, filters, p.Convolution("y", "x", "w"))) == []
    [error] = cldnn.validate(cldnn.Topology(image, filters, p.Convolution("y", "x", "w", groups=2)))
    assert "node 'y'" in str(error)
    assert "(2, 3, 64, 64)" in str(error)
    [error] = cldnn.validate(cldnn.Topology(image, p.Reshape("y", "x", ("bacth", -1))))
    assert "'bacth'" in str(error)


def test_validation_of_a_model_with_dynamic_axes_covers_what_was_added():
    topology = cldnn.from_onnx(model_of("(float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }"))
    topology.add(declared("gain", "batch", 1), p.Eltwise("scaled", ["y", "gain"], "prod"))
    assert cldnn.validate(topology) == []
    topology.add(declared("other", "batch", 3), p.Eltwise("sum", ["y", "other"], "sum"))
    [error] = cldnn.validate(topology)
    assert "node 'sum'" in str(error)


def test_a_size_may_be_0(each_engine, rng):
    topology = cldnn.Topology(
        *(declared("past", "batch", "seen", 4), declared("new", "batch", "count", 4)),
        p.Softmax("shares", "past", axis=1),
        p.Concatenation("y", ["shares", "new"], axis=1),
    )
    network = cldnn.compile(topology, each_engine)
    for batch, seen, count in (2, 0, 3), (2, 1, 0), (0, 1, 1):
        past, new = normal(rng, batch, seen, 4), normal(rng, batch, count, 4)
        actual = network.run({"past": past, "new": new})["y"]
        assert_close(actual, np.concatenate([np.ones_like(past), new], axis=1))
    with refused("'past'", "does not fit"):
        network.run({"past": np.ones((2, 1, 0)), "new": np.ones((2, 1, 4))})
