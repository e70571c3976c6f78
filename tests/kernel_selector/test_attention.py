"""The kernels for fused attention, on every kind of mask and at the edges of their tiles."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
from test_every_kernel import skip_unless_it_runs

import cldnn
from cldnn import primitives as p
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plan
from cldnn.kernel_selector.candidates.nvidia.attention import _in_whole_chunks
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.indexing import Axis
from cldnn.kernel_selector.transforms.masking import Band, band_of, score_within_band
from cldnn.primitives.expr.expression import RESULT, Coordinate, Read, all_of, call, select
from cldnn.primitives.ops.fused_attention import FusedAttention
from cldnn.tuning.timing import executor_of
from support import assert_close, normal, topology_of
from support.attention import LOWEST, attended, attention_problems, diagonals, planned
from support.devices import CPU, H100
from support.named_sizes import SymbolicNetwork, poison_new_buffers, shape_at

QUERY, TOKEN = Coordinate(2), Coordinate(3)
CAUSAL = call("le", TOKEN, QUERY)


ON_TENSOR_CORES = "attention_tensor", "attention_persistent"


@pytest.fixture(params=["attention_registers", "attention_local", *ON_TENSOR_CORES])
def kernel(request, engine):
    skip_unless_it_runs(request.param, engine._backend.description)
    return request.param


def skip_slow_build(config, engine, is_extra):
    """A CPU takes seconds to build each of these kernels."""
    if is_extra and engine._backend.description.is_cpu and not config.getoption("thorough"):
        pytest.skip("it needs --thorough")


def dtype_for(kernel):
    return "bf16" if kernel == "attention_amx" else "f16" if kernel in ON_TENSOR_CORES else "f32"


def fused(term, *others, **keywords):
    return FusedAttention("y", ("q", "k", "v", *others), term, **keywords)


def heads(rng, queries, tokens, depth, columns, dtype="f32"):
    shapes = {"q": (2, 2, queries, depth), "k": (2, 1, tokens, depth), "v": (2, 1, tokens, columns)}
    return {id: normal(rng, *shape, dtype=dtype) for id, shape in shapes.items()}


@dataclass(frozen=True)
class Windowed(p.Attention):
    """Each query sees the 40 tokens up to its own, of those that `mask` keeps. The last is at the end."""

    hidden: float = -math.inf

    def expand(self, g):
        position = QUERY + (g["k"].shape[2] - g["q"].shape[2])
        is_seen = all_of([call("le", TOKEN, position), call("gt", TOKEN, position - 40), Read("keep")])
        return fused(RESULT * 0.25 + select(is_seen, 0, self.hidden), "keep", zeroes_masked=True)


@pytest.mark.parametrize("hidden", [LOWEST, -math.inf], ids=["finite", "infinite"])
def test_a_window_with_padding_at_any_length(engine, monkeypatch, pytestconfig, rng, kernel, hidden):
    """Padding on the left masks whole rows. A finite mask then weighs all tokens alike, later ones too."""
    skip_slow_build(pytestconfig, engine, hidden == -math.inf)
    poison_new_buffers(monkeypatch)
    dtype, sizes = dtype_for(kernel), {"m": 50, "n": 90}
    shapes = {"q": (2, 2, "m", 16), "k": (2, 1, "n", 16), "v": (2, 1, "n", 16), "keep": (2, 1, 1, "n")}
    inputs = [p.InputLayout(id, cldnn.Layout(dtype, "bfyx", shape)) for id, shape in shapes.items()]
    topology = cldnn.Topology(*inputs, Windowed("y", "q", "k", "v", "keep", hidden=hidden))
    network = SymbolicNetwork(topology, engine, sizes, kernels={"y": kernel})
    lengths = [(1, 1), (1, 203), (3, 77), (8, 8), (17, 9), (70, 75), (150, 301)]
    for queries, tokens in lengths[: 5 if "Oclgrind" in engine.name else None]:
        at = {"m": queries, "n": tokens}
        values = {id: normal(rng, *shape_at(shape, at), dtype=dtype) for id, shape in shapes.items()}
        values["keep"][0, ..., : tokens * 2 // 3] = 0
        if not (engine._backend.description.is_cpu or network.takes(values)):  # It is in another size class.
            network = SymbolicNetwork(topology, engine, at, kernels={"y": kernel})
        behind = diagonals(queries, tokens)
        bias = np.where((behind <= 0) & (behind > -40) & (values["keep"] != 0), 0, hidden)
        expected = attended(values["q"], values["k"], values["v"], bias, 0.25)
        assert_close(network.run(values)["y"], np.nan_to_num(expected))


@pytest.mark.parametrize(
    ("queries", "depth", "columns"),
    [(19, 1, 3), (2, 1, 3), (37, 21, 70), (3, 21, 70), (150, 40, 72), (70, 256, 256), (1, 256, 256)],
)
def test_head_sizes(engine, pytestconfig, rng, kernel, queries, depth, columns):
    skip_slow_build(pytestconfig, engine, kernel == "attention_local" or depth != 21)
    inputs = heads(rng, queries, 67, depth, columns, dtype_for(kernel))
    topology = topology_of([fused(select(CAUSAL, RESULT * depth**-0.5, -math.inf))], inputs)
    if kernel in planned(topology, engine._backend.description).choices["y"].ranking.refusals:
        pytest.skip("the device has too little local memory")
    bias = np.where(np.tri(queries, 67), 0, -np.inf)
    actual = cldnn.compile(topology, engine, kernels={"y": kernel}).run(inputs)["y"]
    assert_close(actual, attended(*inputs.values(), bias, depth**-0.5))


@pytest.mark.parametrize("hidden", [LOWEST, -math.inf], ids=["finite", "infinite"])
@pytest.mark.parametrize("depth", [48, 64, 80])
def test_more_strips_than_compute_units(engine, rng, hidden, depth):
    """Each work group takes several, and revisits only some."""
    skip_unless_it_runs("attention_persistent", device := engine._backend.description)
    batch, length = device.compute_units + 3, 300
    inputs = {id: normal(rng, batch, 1, length, depth, dtype="f16") for id in "qkv"}
    inputs["keep"] = (np.arange(length) >= rng.integers(-400, 200, (batch, 1, 1, 1))).astype(np.float16)
    term = RESULT * 0.125 + select(all_of([CAUSAL, Read("keep")]), 0, hidden)
    topology = topology_of([fused(term, "keep", zeroes_masked=True)], inputs)
    bias = np.where(np.tri(length) * inputs["keep"], 0, hidden)
    expected = np.nan_to_num(attended(inputs["q"], inputs["k"], inputs["v"], bias, 0.125))
    assert_close(
        cldnn.compile(topology, engine, kernels={"y": "attention_persistent"}).run(inputs)["y"], expected
    )


def test_a_head_is_padded_with_zeros_and_not_with_its_neighbour(engine, rng):
    x, depth = normal(rng, 5, 36, dtype="f16"), Axis("d", 12)
    axes = Axis("head", 3), Axis("token", 5), depth
    element = Tensor.dense("x", cldnn.DType.f16, x.shape)[axes[1], axes[0] * 12 + depth]
    copy, _ = _in_whole_chunks("packed", element, axes, cldnn.DType.f16)
    [launch], backend = auxiliary_plan(copy, engine._backend.description).launches, engine._backend
    queue, layout = backend.queue(profiling=False), cldnn.Layout("f16", "bfyx", (3, 5, 16))
    buffers = queue.buffer_of(np.ones(layout.shape, np.float16)), queue.buffer_of(x)
    executor_of(backend, [(launch, buffers)]).execute()
    expected = np.pad(x.reshape(5, 3, 12).transpose(1, 0, 2), ((0, 0), (0, 0), (0, 4)))
    assert np.array_equal(queue.read(buffers[0], layout), expected)


def test_only_masked_rows_are_zeroed(engine, pytestconfig, rng, kernel):
    skip_slow_build(pytestconfig, engine, kernel == "attention_local")
    inputs = heads(rng, 9, 20, 16, 16, dtype_for(kernel))
    inputs["mask"] = np.zeros((9, 20), inputs["q"].dtype)
    inputs["mask"][2], inputs["q"][0, 0, 5, 0] = -np.inf, np.nan
    topology = topology_of([fused(RESULT + Read("mask"), "mask", zeroes_masked=True)], inputs)
    expected = attended(*inputs.values())
    expected[:, :, 2] = 0
    assert np.isnan(expected[0, 0, 5]).all()
    assert_close(cldnn.compile(topology, engine, kernels={"y": kernel}).run(inputs)["y"], expected)


def problem_with(rng, term, device=CPU, length=512):
    inputs = heads(rng, length, length, 16, 16, "f16") | {"other": normal(rng, 2, 1, 1, length)}
    [problem] = attention_problems(planned(topology_of([fused(term, "other")], inputs), device))
    return problem


@pytest.mark.parametrize(
    ("term", "band"),
    [
        (select(CAUSAL, RESULT, -math.inf), (-512, 0, -math.inf)),
        (RESULT + call("gt", TOKEN, QUERY + 5) * LOWEST + Read("other"), (-512, 5, LOWEST)),
        (RESULT + select(call("and", CAUSAL, call("lt", QUERY - TOKEN, 8)), 0, -1e9), (-7, 0, -1e9)),
        (RESULT + select(call("and", CAUSAL, Read("other")), 0, -65504), (-512, 0, -65504)),
        (RESULT + select(call("or", CAUSAL, Read("other")), 0, LOWEST), None),
        (RESULT + select(CAUSAL, 0, -100), None),
        (RESULT - select(CAUSAL, 0, LOWEST), None),
        (RESULT + select(CAUSAL, 0, LOWEST) * Read("other"), None),
        (call("tanh", RESULT + select(CAUSAL, 0, LOWEST)), None),
        (call("max", RESULT + select(CAUSAL, 0, LOWEST), -5), None),
        (select(call("le", TOKEN, QUERY * 2), RESULT, -math.inf), None),
        (select(call("le", TOKEN, QUERY + Coordinate(1)), RESULT, -math.inf), None),
    ],
)
def test_the_band_that_a_mask_leaves(rng, term, band):
    assert band_of(problem_with(rng, term)) == (band and Band(*band))


def test_within_the_band_only_other_masks_remain(rng):
    term = RESULT + select(all_of([CAUSAL, call("lt", QUERY - TOKEN, 8), Read("other")]), 0, LOWEST)
    leaves = {type(leaf).__name__ for leaf in score_within_band(problem_with(rng, term)).leaves()}
    assert leaves == {"Folded", "Number", "Element"}


def test_a_causal_mask_about_halves_the_estimate(rng):
    device = replace(H100, compute_units=1)
    causal, plain = (
        min(selector.rank((problem_with(rng, term, device, 2048),), device).seconds.values())
        for term in (select(CAUSAL, RESULT, -math.inf), select(Read("other"), RESULT, -math.inf))
    )
    assert 0.4 < causal / plain < 0.75
