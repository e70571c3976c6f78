"""Kernel selection for devices that are only described, so none needs to be present."""

import re
from dataclasses import replace

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.candidates import CANDIDATES
from cldnn.kernel_selector.cost import cost_model
from support.devices import AMPERE, CPU, GROUPS_OF_ONE, HOPPER, NVIDIA, SMALL_MALI

DEVICES = [NVIDIA, SMALL_MALI, CPU, GROUPS_OF_ONE]


def layer(primitive, shape, weights=None):
    constants = [p.Data("w", np.zeros(weights, np.float32))] if weights else []
    return [p.InputLayout("x", cldnn.Layout("f32", "bfyx", shape)), *constants, primitive]


LAYERS = {
    "convolution": layer(p.Convolution("y", "x", "w", padding=1), (8, 64, 56, 56), (64, 64, 3, 3)),
    "strided": layer(p.Convolution("y", "x", "w", stride=2), (8, 64, 56, 56), (64, 64, 3, 3)),
    "depthwise": layer(p.Convolution("y", "x", "w", padding=1, groups=96), (8, 96, 56, 56), (96, 1, 3, 3)),
    "gemm": layer(p.Gemm("y", "x", "x"), (1024, 1024)),
    "classifier": layer(p.FullyConnected("y", "x", "w"), (1, 2048), (1000, 2048)),
    "relu": layer(p.Activation("y", "x", "relu"), (8, 64, 56, 56)),
    "softmax": layer(p.Softmax("y", "x"), (4, 30000)),
    "pooling": layer(p.Pooling("y", "x", "max", 3, 2, 1), (8, 64, 56, 56)),
    "long average": layer(p.Pooling("y", "x", "average"), (1, 1, 2048, 2048)),
    "prime average": layer(p.Pooling("y", "x", "average"), (1, 2, 1009)),
    "scalar": layer(p.Activation("y", "x", "relu"), ()),
}


def schedule(name, device, **options):
    options = cldnn.BuildOptions(**options)
    return pipeline.compile_graph(pipeline.checked_graph(LAYERS[name], options), options, device)


def ranking(name, device, **options):
    return schedule(name, device, **options).choices["y"].ranking


def label(value):
    return getattr(value, "name", None)


@pytest.mark.parametrize(
    ("name", "device", "winners"),
    [
        ("convolution", NVIDIA, {"winograd"}),
        ("convolution", SMALL_MALI, {"winograd"}),
        ("convolution", CPU, {"winograd"}),
        ("strided", NVIDIA, {"contraction_local"}),
        ("strided", HOPPER, {"contraction_local"}),
        ("strided", CPU, {"contraction_registers"}),
        ("convolution", GROUPS_OF_ONE, {"contraction_general"}),
        ("gemm", NVIDIA, {"contraction_local"}),
        ("gemm", SMALL_MALI, {"contraction_local"}),
        ("gemm", CPU, {"contraction_registers"}),
        ("classifier", NVIDIA, {"matrix_vector"}),
        ("classifier", CPU, {"matrix_vector", "contraction_registers"}),
        ("depthwise", CPU, {"window_rows", "window_vector"}),
        ("relu", NVIDIA, {"map_vector"}),
        ("relu", CPU, {"map_vector"}),
        ("softmax", NVIDIA, {"reduction_group"}),
        ("long average", NVIDIA, {"reduction_split"}),
    ],
    ids=label,
)
def test_the_winner_suits_the_device(name, device, winners):
    assert schedule(name, device).choices["y"].kernel in winners


@pytest.mark.parametrize(
    ("name", "device", "kernel", "reason"),
    [
        ("convolution", NVIDIA, "contraction_registers", "CPU"),
        ("convolution", GROUPS_OF_ONE, "contraction_local", "work groups of 32"),
        ("convolution", replace(SMALL_MALI, local_memory=1024), "contraction_local", "local memory"),
        ("classifier", replace(NVIDIA, local_memory=1024), "matrix_vector", "local memory"),
        ("gemm", SMALL_MALI, "tensor_warps", "from Ampere on"),
        ("gemm", AMPERE, "tensor_warpgroups", "Hopper"),
        ("gemm", HOPPER, "tensor_warpgroups", "allows f32 ones"),
        ("strided", CPU, "winograd", "a stride and a dilation of 1"),
        ("gemm", CPU, "matrix_vector", "1024 rows"),
        ("pooling", CPU, "depthwise", "no weights"),
        ("softmax", NVIDIA, "reduction_split", "single fold"),
        ("prime average", NVIDIA, "reduction_split", "1009 values"),
        ("scalar", CPU, "map_vector", "single position"),
    ],
    ids=label,
)
def test_a_refusal_gives_its_reason(name, device, kernel, reason):
    assert reason in ranking(name, device).refusals[kernel]
    with pytest.raises(cldnn.Error, match=f"node 'y'.*{kernel}.*{reason}.*use one of"):
        schedule(name, device, kernels={"y": kernel})


@pytest.mark.parametrize("device", DEVICES, ids=label)
@pytest.mark.parametrize("name", LAYERS)
def test_every_kernel_on_offer_keeps_to_the_work_group_limit(name, device):
    seconds = ranking(name, device, format="bfyx").seconds
    assert any(kernel.endswith("_general") for kernel in seconds)
    assert list(seconds.values()) == sorted(seconds.values())
    for kernel, estimate in seconds.items():
        assert 0 < estimate < np.inf
        steps = schedule(name, device, format="bfyx", kernels={"y": kernel}).steps
        assert 1 <= max(step.launch.group_size for step in steps) <= device.max_work_group


def test_the_order_of_the_candidates_is_not_a_cost(monkeypatch):
    before = ranking("classifier", NVIDIA, format="bfyx")
    monkeypatch.setattr(selector, "CANDIDATES", CANDIDATES[::-1])
    after = ranking("classifier", replace(NVIDIA, name="not yet in any cache"), format="bfyx")
    assert list(after.seconds.items()) == list(before.seconds.items())


@pytest.mark.parametrize("device", [NVIDIA, CPU], ids=label)
def test_no_estimate_beats_the_arithmetic_peak(device, monkeypatch):
    def over_the_peak(device):
        peak = device.compute_units * device.lanes * device.clock_hz
        return min(ranking("gemm", device).seconds.values()) / (1024**3 / peak)

    # A CPU reports its base clock, and the weights were fitted to one that runs a quarter above that.
    assert 1 <= over_the_peak(device) * (1.25 if device.is_cpu else 1) <= 4
    monkeypatch.setattr(cost_model, "weights", lambda device: {})
    assert 1 <= over_the_peak(replace(device, name="ideal")) <= 4


@pytest.mark.parametrize(
    ("device", "precision", "kernel"),
    [
        (HOPPER, "f16", "tensor_persistent"),
        (HOPPER, "tf32", "tensor_warps"),
        (AMPERE, "f16", "tensor_warps"),
        (SMALL_MALI, "f16", "contraction_local"),
    ],
    ids=label,
)
def test_tensor_cores_are_used_where_precision_allows(device, precision, kernel):
    choice = schedule("gemm", device, precision=precision).choices["y"]
    assert choice.kernel == kernel
    assert kernel == "contraction_local" or choice.variants[0].config.local_bytes <= device.tensor_memory


CPUS = {
    "CPU": CPU,
    "AVX-512": replace(CPU, vector_width=16, vector_registers=32, cache_bytes=2**20),
    "NEON": replace(CPU, vendor="ARM", vector_width=4, vector_registers=32, cache_bytes=2**18),
}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", ["gemm", "strided"])
def test_a_register_tile_fills_most_of_the_registers_and_no_more(name, cpu):
    device = CPUS[cpu]
    tile = schedule(name, device).choices["y"].variants[0].config
    assert tile.width == device.vector_width
    assert device.vector_registers / 2 < (tile.rows + 1) * tile.vectors < device.vector_registers


@pytest.mark.parametrize("cores", [2, 3, 6, 16, 64])
@pytest.mark.parametrize("name", ["convolution", "strided", "depthwise", "gemm", "relu", "pooling"])
def test_every_core_gets_about_the_same_work(name, cores):
    for step in schedule(name, replace(CPU, compute_units=cores)).steps:
        groups = step.launch.groups
        assert groups / (cores * -(-groups // cores)) > 0.8


def test_blocks_follow_the_size_of_the_cache():
    def block(cache_bytes):
        wide = [*layer(p.FullyConnected("y", "x", "w"), (64, 2**14), (64, 2**14))]
        options, device = cldnn.BuildOptions(), replace(CPU, cache_bytes=cache_bytes)
        [step] = pipeline.compile_graph(pipeline.checked_graph(wide, options), options, device).steps
        return int(re.search(r"#define BLOCK (\d+)", step.launch.kernel.source)[1])

    assert 4 * block(2**18) <= block(2**21) < 2**14
