"""ONNX operators whose sizes change from run to run: one program has to serve them all."""

import numpy as np
import pytest

import cldnn
from cldnn.jit.specialiser import Specialiser
from support import assert_close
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
        """(float[b, n, 4] x, float[b, c, n] s, int64[1] limit, float threshold) => (int64[?, 3] y) {
            y = NonMaxSuppression<center_point_box = 1>(x, s, limit, overlap, threshold)
        }""",
        lambda b, c, n, k: {
            "x": boxes(b * n).reshape(b, n, 4),
            "s": reals(b, c, n),
            "limit": ints(k),
            "threshold": np.array(reals() / 4),
        },
        [(2, 3, 20, 5), (3, 2, 30, 4), (1, 1, 1, 1), (2, 2, 9, 0), (2, 2, 0, 3), (1, 4, 300, 500)],
        overlap=np.float32([0.4]),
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
        "(float[r, n] x, int64[1] k) => (int64[r, ?] i) { a = Abs(x) y, i = TopK(a, k) }",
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
            y = ConvTranspose<strides = [2, 3], pads = [1, 0, 1, 1], output_padding = [1, 0]>(x, k)
            z = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, k)
        }""",
        lambda b, h, w: {"x": reals(b, 4, h, w)},
        IMAGES,
        k=reals(4, 5, 3, 3),
    ),
    "same_padding": case(
        """(float[b, 4, h, w] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z) {
            c = Conv<strides = [2, 3], auto_pad = "SAME_LOWER">(x, k)
            m = MaxPool<kernel_shape = [3, 3], strides = [2, 3], auto_pad = "SAME_UPPER">(x)
            y = Add(c, m)
            a = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)
            mean = GlobalAveragePool(a) z = Sub(a, mean)
        }""",
        lambda b, h, w: {"x": reals(b, 4, h, w)},
        IMAGES,
        k=reals(4, 4, 3, 3),
    ),
    **{
        f"resize_{mode}_{alignment}": case(
            f"""(float[b, 2, h, w] x, int64[2] s) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z) {{
                y = Resize<{settings}>(x, "", scales) z = Resize<{settings}, axes = [2, 3]>(x, "", "", s)
            }}""",
            lambda b, h, w, *sizes: {"x": reals(b, 2, h, w), "s": ints(*sizes)},
            [(2, 9, 8, 4, 16), (3, 10, 7, 5, 28), (1, 2, 1, 1, 2), (1, 2, 3, 8, 3), (2, 30, 8, 15, 2)],
            quick=mode == "linear" and alignment == "half_pixel",
            scales=np.float32([1, 1, 0.7, 2]),
        )
        for mode, alignment, more in [
            ("nearest", "asymmetric", ', nearest_mode = "floor"'),
            ("nearest", "half_pixel", ""),
            ("linear", "half_pixel", ""),
            ("linear", "align_corners", ""),
            ("linear", "half_pixel_symmetric", ""),
            ("cubic", "pytorch_half_pixel", ", exclude_outside = 1"),
        ]
        for settings in [f'mode = "{mode}", coordinate_transformation_mode = "{alignment}"{more}']
    },
    "antialias": case(
        """(float[1, 2, h, w] x) => (float[?, ?, ?, ?] y) {
            y = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(x, "", "", s)
        }""",
        lambda h, w: {"x": reals(1, 2, h, w)},
        [(9, 8), (10, 7), (2, 3), (4, 40), (33, 5)],
        s=[1, 2, 4, 5],
    ),
    "aspect_ratio": case(
        """(float[1, 2, h, w] x) => (float[?, ?, ?, ?] y) {
            y = Resize<mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "not_larger">(x, "", "", s)
        }""",
        lambda h, w: {"x": reals(1, 2, h, w)},
        [(9, 8), (10, 7), (4, 3), (33, 20)],
        s=[6, 6],
    ),
    "computed_scales": case(
        """(float[1, 2, h, w] x, float[1, 2, a, b] like) => (float[?, ?, ?, ?] y) {
            s = Shape(x) t = Shape(like) ours = Cast<to = 1>(s) theirs = Cast<to = 1>(t)
            scales = Div(theirs, ours) y = Upsample<mode = "nearest">(x, scales)
        }""",
        lambda h, w, a, b: {"x": reals(1, 2, h, w), "like": reals(1, 2, a, b)},
        [(4, 5, 8, 11), (3, 7, 10, 15), (2, 3, 5, 7), (11, 13, 23, 41)],
        opset=9,
    ),
    "real_arithmetic": case(
        """(float[h, w] x) => (float[?, ?] scaled, float[?, ?] padded, float[?, ?] root, float[?] steps) {
            s = Shape(x) f = Cast<to = 1>(s)
            a = Mul(f, ratio) b = Floor(a) c = Cast<to = 7>(b) scaled = Expand(one, c)
            d = Div(f, three) e = Ceil(d) g = Mul(e, three) i = Cast<to = 7>(g) padded = Expand(one, i)
            j = Sqrt(f) k = Cast<to = 7>(j) l = Softmax(j) m = ReduceMax(l) root = Expand(m, k)
            least = ReduceMin<keepdims = 0>(f) steps = Range(zero, least, ratio)
        }""",
        lambda h, w: {"x": reals(h, w)},
        [(9, 8), (10, 7), (0, 0), (1, 1), (10, 30), (49, 48), (3, 1000)],
        quick=True,
        ratio=np.float32(0.7),
        one=np.float32(1),
        zero=np.float32(0),
        three=np.float32(3),
    ),
    "last_row": case(
        """(float[n, 3] x) => (float[n, 3] y, float[?, 3] z) {
            sums = CumSum(x, axis) last = Slice(sums, back, end) y = Sub(sums, last) z = Slice(x, one, back)
        }""",
        lambda n: {"x": reals(n, 3)},
        (9, 8, 1, 2, 300),
        quick=True,
        axis=0,
        back=[-1],
        one=[1],
        end=[2**63 - 1],
    ),
    "borders": case(
        """(float[b, 4, h, w] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z, float[?, ?, ?, ?] t) {
            wide = DepthToSpace<blocksize = 2>(x) y = Pad<mode = "reflect">(wide, pads)
            edged = Pad<mode = "edge">(wide, pads) z = SpaceToDepth<blocksize = 2>(edged) t = Trilu(x)
        }""",
        lambda b, h, w: {"x": reals(b, 4, h, w)},
        IMAGES,
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
    ),
    "attention": case(
        """(float[b, h, n, d] q, float[b, h, m, d] k, bool[n, m] mask) => (float[b, h, n, d] y) {
            y = Attention(q, k, k, mask)
        }""",
        lambda b, h, n, m, d: {
            "q": reals(b, h, n, d),
            "k": reals(b, h, m, d),
            "mask": (reals(n, m) > 0) | (np.arange(m) == 0),
        },
        [(2, 3, 4, 5, 8), (3, 2, 5, 7, 4), (1, 1, 1, 1, 1), (1, 4, 1, 70, 16), (2, 2, 40, 40, 3)],
        opset=23,
    ),
    "rotary": case(
        """(float[b, 2, n, 8] x, int64[b, n] at) => (float[b, 2, n, 8] y) {
            y = RotaryEmbedding(x, cos, sin, at)
        }""",
        lambda b, n: {"x": reals(b, 2, n, 8), "at": rng.integers(0, 50, (b, n))},
        [(2, 5), (3, 4), (1, 1), (1, 50)],
        opset=23,
        cos=reals(50, 4),
        sin=reals(50, 4),
    ),
    "norms": case(
        """(float[b, 4, h, w] x) => (float[b, 4, h, w] y, float[b, w, w] z) {
            g = GroupNormalization<num_groups = 2>(x, s, s) y = LRN<size = 3>(g)
            z = Einsum<equation = "bchw,bchv->bwv">(x, g)
        }""",
        lambda b, h, w: {"x": reals(b, 4, h, w)},
        IMAGES,
        s=reals(4),
    ),
    "grid_sample": case(
        """(float[b, 2, h, w] x, float[b, n, 3, 2] grid) => (float[b, 2, n, 3] y, float[b, 2, n, 3] z) {
            y = GridSample<padding_mode = "reflection", align_corners = 1>(x, grid)
            z = GridSample<padding_mode = "border">(x, grid)
        }""",
        lambda b, h, w: {"x": reals(b, 2, h, w), "grid": reals(b, h + 2, 3, 2)},
        [size for size in IMAGES if size != (1, 1, 1)],
    ),
    "roi_align": case(
        """(float[1, 2, h, w] x, float[n, 4] r, int64[n] i) => (float[n, 2, 2, 2] y) {
            y = RoiAlign<output_height = 2, output_width = 2>(x, r, i)
        }""",
        lambda h, w, n: {"x": reals(1, 2, h, w), "r": boxes(n) * (h / 12), "i": np.zeros(n, np.int64)},
        [(9, 8, 3), (20, 7, 4), (1, 1, 1), (5, 6, 0), (70, 60, 20)],
    ),
    "chained_compress": case(
        "(float[n] x0) => (float[?] x8) {"
        + " ".join(f"c{i} = Greater(x{i}, t{i}) x{i + 1} = Compress(x{i}, c{i})" for i in range(8))
        + "}",
        lambda n: {"x0": reals(n)},
        (400, 370, 370, 0, 1, 2, 5000),
        **{f"t{i}": np.float32(i / 4 - 1) for i in range(8)},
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


@pytest.mark.cases(2)
def test_one_program_serves_all_sizes(engine, compiles, name):
    model, inputs, sizes, _ = CASES[name]
    network = cldnn.compile(model, engine)
    for run, size in enumerate(sizes):
        before = len(compiles)
        assert_agrees(network, model, inputs(*np.ravel(size).tolist()))
        assert [reason for compiled in compiles for reason in compiled.specialised] == []
        assert run < 2 or len(compiles) == before, (size, [each.domain.guards for each in compiles])


def test_arithmetic_on_sizes_needs_no_wait_for_the_device(engine, compiles):
    model, inputs, sizes, _ = CASES["real_arithmetic"]
    network = cldnn.compile(model, engine)
    for size in sizes[:2]:
        network.run(inputs(*size))
    assert [compiled.then for compiled in compiles] == [None, None]


def test_a_long_axis_is_resized_exactly(engine):
    """The products of its positions and sizes pass 32 bits."""
    model = model_of('(float[n] x, int64[1] s) => (float[?] y) { y = Resize<mode = "linear">(x, "", "", s) }')
    network = cldnn.compile(model, engine)
    for length, size in (100_000, 150_001), (200_003, 70_000):
        x = reals(length)
        expected = np.interp((np.arange(size) + 0.5) * length / size - 0.5, np.arange(length), x)
        assert_close(network.run({"x": x, "s": ints(size)})["y"], expected)
