"""ONNX operators whose sizes change from run to run: one program has to serve them all."""

import numpy as np
import pytest

import cldnn
from cldnn.jit.specialiser import Specialiser
from support.onnx_models import assert_agrees, detections, detector_tail, model_of

rng = np.random.default_rng(0)


def reals(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def boxes(count):
    corners = rng.random((count, 2), np.float32) * 10
    return np.concatenate([corners, corners + 3], axis=1)


def case(text, inputs, sizes, quick=False, opset=21, **weights):
    """`inputs` makes the inputs from an item of `sizes`. The first two of those may compile."""
    return model_of(text, opset, **weights), inputs, sizes, quick


LENGTHS = 40, 37, 0, 1, 2, 16, 17, 300, 5000
IMAGES = (2, 9, 8), (3, 10, 7), (1, 1, 1), (1, 2, 3), (2, 33, 20), (1, 4, 41)
CASES = {
    "detector": (
        detector_tail(),
        lambda count, passing: detections(rng, count, passing),
        [(40, 20), (37, 9), (0, 0), (1, 1), (30, 0), (30, 1), (17, 16), (300, 300), (2000, 1500)],
        True,
    ),
    "suppression": case(
        """(float[b, n, 4] x, float[b, c, n] s, int64[1] limit) => (int64[?, 3] y) {
            y = NonMaxSuppression<center_point_box = 1>(x, s, limit, overlap, threshold)
        }""",
        lambda b, c, n, k: {"x": boxes(b * n).reshape(b, n, 4), "s": reals(b, c, n), "limit": ints(k)},
        [(2, 3, 20, 5), (3, 2, 30, 4), (1, 1, 1, 1), (2, 2, 9, 0), (2, 2, 0, 3), (1, 4, 300, 500)],
        overlap=np.float32([0.4]),
        threshold=np.float32([0.1]),
    ),
    "non_zero": case(
        "(float[a, b, 3] x) => (int64[3, ?] y) { r = Relu(x) y = NonZero(r) }",
        lambda a, b: {"x": reals(a, b, 3)},
        [(4, 5), (3, 6), (1, 1), (0, 2), (2, 0), (1, 70), (70, 1)],
    ),
    "compress": case(
        "(float[2, n] x, bool[m] c) => (float[2, ?] y) { y = Compress<axis = 1>(x, c) }",
        lambda n, m: {"x": reals(2, n), "c": reals(m) > 0},
        [(9, 7), (8, 5), (1, 1), (0, 0), (5, 0), (300, 300), (4, 9)],
    ),
    "top_k": case(
        "(float[r, n] x, int64[1] k) => (float[r, ?] y, int64[r, ?] i) { y, i = TopK(x, k) }",
        lambda r, n, k: {"x": reals(r, n).round(1), "k": ints(k)},
        [(2, 9000, 3000), (3, 9001, 4000), (1, 1, 1), (2, 5, 0), (2, 0, 0), (3, 7, 7), (1, 500, 1)],
        quick=True,
    ),
    "top_three": case(
        "(float[n, 2] x) => (float[3, 2] y, int64[3, 2] i) { y, i = TopK<axis = 0, largest = 0>(x, k) }",
        lambda n: {"x": reals(n, 2)},
        (40, 37, 3, 4, 5000),
        k=[3],
    ),
    **{
        f"cumulative_{exclusive}{reverse}": case(
            f"""(int32[n, 2] x) => (int32[n, 2] y) {{
                y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, axis)
            }}""",
            lambda n: {"x": rng.integers(-9, 9, (n, 2), np.int32)},
            (*LENGTHS, 256, 257),
            axis=0,
        )
        for exclusive, reverse in ((0, 0), (1, 1))
    },
    "range": case(
        "(int64 a, int64 b, int64 c) => (int64[?] y) { y = Range(a, b, c) }",
        lambda *given: dict(zip("abc", map(np.array, given), strict=True)),
        [(0, 5, 1), (2, 9, 2), (3, 3, 1), (9, -4, -3), (0, 1, 1), (5, 0, 1)],
    ),
    "computed_shapes": case(
        """(float[n] x, int64[1] k, int64[2] pads) => (float[?] t, float[?] p, float[?] s, float[?] c) {
            t = Tile(x, k) p = Pad(x, pads) s = Slice(x, first, k) c = ConstantOfShape(k)
        }""",
        lambda n, k, *pads: {"x": reals(n), "k": ints(k), "pads": ints(*pads)},
        [(5, 2, 1, 2), (6, 3, 2, 3), (1, 1, 0, 0), (4, 0, 0, 1), (0, 2, 0, 0), (0, 2, 1, 1), (3, 9, 7, 0)],
        first=[0],
    ),
    "scatter": case(
        """(float[n, 3] x, int64[m, 1] i, float[m, 3] u) => (float[n, 3] y, float[n, 3] z) {
            y = ScatterND<reduction = "add">(x, i, u) z = ScatterND(x, i, u)
        }""",
        lambda n, m: {"x": reals(n, 3), "i": rng.permutation(n)[:m, None], "u": reals(m, 3)},
        [(9, 4), (8, 5), (1, 1), (5, 0), (3000, 2000)],
    ),
    "transposed": case(
        """(float[b, 4, h, w] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z) {
            y = ConvTranspose<strides = [2, 3], pads = [1, 0, 1, 1], output_padding = [1, 0]>(x, w)
            z = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)
        }""",
        lambda b, h, w: {"x": reals(b, 4, h, w)},
        IMAGES,
        w=reals(4, 5, 3, 3),
    ),
    "same_padding": case(
        """(float[b, 4, h, w] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z) {
            c = Conv<strides = [2, 3], auto_pad = "SAME_LOWER">(x, w)
            m = MaxPool<kernel_shape = [3, 3], strides = [2, 3], auto_pad = "SAME_UPPER">(x)
            y = Add(c, m)
            a = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)
            mean = GlobalAveragePool(a) z = Sub(a, mean)
        }""",
        lambda b, h, w: {"x": reals(b, 4, h, w)},
        IMAGES,
        w=reals(4, 4, 3, 3),
    ),
}


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        is_thorough = metafunc.config.getoption("thorough")
        metafunc.parametrize("name", [name for name, (*_, quick) in CASES.items() if quick or is_thorough])


@pytest.fixture
def compiles(monkeypatch):
    """Each region that has been compiled, or fetched from the disk."""
    found, compiled = [], Specialiser.compiled
    monkeypatch.setattr(Specialiser, "compiled", lambda *a: found.append(compiled(*a)) or found[-1])
    return found


def test_one_program_serves_all_sizes(engine, compiles, name):
    model, inputs, sizes, _ = CASES[name]
    network = cldnn.compile(model, engine)
    for run, size in enumerate(sizes):
        before = len(compiles)
        assert_agrees(network, model, inputs(*np.ravel(size).tolist()))
        assert [reason for compiled in compiles for reason in compiled.specialised] == []
        assert run < 2 or len(compiles) == before, (size, [each.domain.guards for each in compiles])
