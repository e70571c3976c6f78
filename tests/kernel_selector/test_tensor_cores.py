"""What can be checked of the tensor-core path without one: all but the instructions themselves."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_every_kernel import TENSOR_CORES, VARIANTS, check_served

import cldnn
from cldnn import cl_kernels
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DotProduct, TensorCores
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.runtime.opencl.nvidia import ptx
from support import ROOT, assert_close, normal, run, topology_of
from support.devices import AMPERE, HOPPER

STAND_INS = {
    "nvidia/ptx.h": (ROOT / "tests/data" / "without_ptx.h").read_text(),
    "nvidia/warp_products.h": "",
}


@pytest.fixture
def imitation(engine, monkeypatch):
    description, read = engine._backend.description, cl_kernels.read
    if not description.is_cpu:
        pytest.skip("a GPU runs the real instructions")
    monkeypatch.setattr(cl_kernels, "read", lambda name: STAND_INS[name] if name in STAND_INS else read(name))
    described = replace(description, tensor_cores=TensorCores.warp, tensor_memory=2**17, compute_units=16)
    monkeypatch.setattr(engine._backend, "description", described)
    return engine


@pytest.mark.parametrize("turn", range(len(VARIANTS)))
@pytest.mark.cases(1)
def test_loaders_and_epilogues(imitation, pytestconfig, turn):
    check_served(imitation, "tensor_warps", turn, pytestconfig.getoption("thorough"))


def test_loaders_and_epilogues_in_bf16(imitation, rng, pytestconfig):
    inputs = {"a": normal(rng, 70, 96, dtype="bf16"), "b": normal(rng, 96, 64, dtype="bf16")}
    y = run(imitation, [p.Gemm("y", "a", "b")], inputs, kernels={"y": "tensor_warps"})
    assert_close(y, inputs["a"].astype(float) @ inputs["b"].astype(float))
    for turn in (0, 1) if pytestconfig.getoption("thorough") else ():
        check_served(imitation, "tensor_warps", turn, True, "bf16")


def build_product(engine, **options):
    x = p.InputLayout("x", cldnn.Layout("f16", "bfyx", (512, 512)))
    return cldnn.compile(cldnn.Topology(x, p.Gemm("y", "x", "x")), engine, **options)


def check_retreat(engine, rng, warning, kernel):
    with pytest.warns(match=f"refused a tensor-core kernel, so {warning}"):
        network = build_product(engine)
    assert network.program.nodes["y"].kernel == kernel
    x = normal(rng, 512, 512, dtype="f16")
    assert_close(network.run({"x": x})["y"], x.astype(float) @ x.astype(float))


@pytest.fixture
def false_hopper(imitation, monkeypatch):
    """The stand-ins have no `wgmma`, so the driver refuses the first choice."""
    hopper = replace(HOPPER, max_work_group=imitation._backend.description.max_work_group)
    monkeypatch.setattr(imitation._backend, "description", hopper)
    return imitation


def test_a_driver_without_wgmma_gets_simpler_kernels(false_hopper, rng):
    check_retreat(false_hopper, rng, "simpler ones", "tensor_warps")


def test_a_driver_without_ptx_gets_the_portable_kernels(false_hopper, rng, monkeypatch):
    monkeypatch.setitem(STAND_INS, "nvidia/ptx.h", "#error no inline PTX")
    check_retreat(false_hopper, rng, "the portable ones", "contraction_local")


def test_a_named_kernel_is_never_replaced(false_hopper):
    with pytest.raises(cldnn.Error, match="failed to build the kernel of node 'y'"):
        build_product(false_hopper, kernels={"y": "tensor_warpgroups"})


def test_only_the_refused_node_retreats(imitation, rng, monkeypatch):
    monkeypatch.setitem(
        STAND_INS, "nvidia/ptx.h", STAND_INS["nvidia/ptx.h"] + "\n#if K == 192\n#error refused\n#endif\n"
    )
    inputs = {"a": normal(rng, 256, 192, dtype="f16"), "b": normal(rng, 192, 256, dtype="f16") / 16}
    topology = topology_of([p.Gemm("refused", "a", "b"), p.Gemm("kept", "refused", "refused")], inputs)
    with pytest.warns(match="the portable ones run, more slowly, for 'refused';") as caught:
        network = cldnn.compile(topology, imitation)
    assert len(caught) == 1
    nodes = network.program.nodes
    assert (nodes["refused"].kernel.startswith("tensor"), nodes["kept"].kernel) == (False, "tensor_warps")
    assert "refused  tensor_warps: the driver" in network.program.explain()
    product = inputs["a"].astype(float) @ inputs["b"].astype(float)
    assert_close(network.run(inputs)["kept"], product @ product, 5e-3)


def test_a_kernel_that_builds_but_could_not_launch_retreats(imitation, rng, monkeypatch):
    read = cl_kernels.read
    greedy = read("nvidia/tensor_tiles.cl").replace(
        "ring[STAGES * STAGE_BYTES / 16]", "ring[STAGES * STAGE_BYTES / 16 + 2048]"
    )
    monkeypatch.setitem(STAND_INS, "nvidia/tensor_tiles.cl", greedy)
    limits = {"local_memory": 48 * 2**10, "tensor_memory": 48 * 2**10}
    monkeypatch.setattr(imitation._backend, "description", replace(imitation._backend.description, **limits))
    with pytest.warns(match="bytes of local memory, where .* allows 49,152"):
        assert build_product(imitation).program.nodes["y"].kernel != "tensor_warps"


def test_the_last_retreat_has_no_ptx_at_all(engine, rng, monkeypatch):
    """This compiler really does refuse PTX: that of `max`, of f16 and `dp4a`."""
    device = engine._backend
    if not device.description.is_cpu:
        pytest.skip("a GPU may take PTX")
    described = replace(AMPERE, dot_product=DotProduct.dp4a, max_work_group=device.description.max_work_group)
    monkeypatch.setattr(device, "description", described)
    options = device._driver.options
    monkeypatch.setattr(
        device._driver, "options", lambda it: options(it) + ["-DHAS_PTX"] * (Need.no_ptx not in it.needs)
    )
    quantization = cldnn.Quantization(1)
    x, w = rng.integers(0, 256, (128, 256), np.uint8), rng.integers(-128, 128, (128, 256), np.int8)
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("u8", "bfyx", x.shape, quantization)),
        p.Data("w", w, quantization),
        p.FullyConnected("y", "x", "w", output_quantization=cldnn.Quantization(2**12, 128)),
        p.InputLayout("h", cldnn.Layout("f16", "bfyx", (64,))),
        p.Eltwise("z", ["h", "h"], "max"),
    )
    with pytest.warns(match="the driver refused"):
        network = cldnn.compile(topology, engine)
    assert network.program.nodes["y"].kernel == "int8_local"
    outputs = network.run({"x": x, "h": np.arange(64)})
    assert_array_equal(outputs["y"], np.clip(np.rint(x.astype(float) @ w.T / 2**12) + 128, 0, 255))
    assert_array_equal(outputs["z"], np.arange(64))


@pytest.mark.parametrize("device", [AMPERE, HOPPER], ids=["Ampere", "Hopper"])
def test_tiles_leave_room_for_the_drivers_own_local_memory(device):
    x = p.InputLayout("x", cldnn.Layout("f16", "bfyx", (2, 4, 512, 64)))
    matrix = p.InputLayout("m", cldnn.Layout("f16", "bfyx", (1024, 1024)))
    layers = [x, matrix, p.Gemm("product", "m", "m"), p.Attention("attention", "x", "x", "x")]
    options = cldnn.BuildOptions(precision="f16")
    schedule = pipeline.compile_graph(pipeline.checked_graph(layers, options), options, device)
    sizes = []
    for _, chosen in schedule.variants:
        assert chosen.candidate.name in TENSOR_CORES
        for variant in selector.variants(chosen.problem, device):
            if variant.candidate.name == "attention_tensor":
                sizes.append(variant.config // 2 * 128 + 2**15)
            elif variant.candidate.name.startswith("tensor"):
                sizes += (it.config.local_bytes for it in (variant, *variant.variations))
    assert 2**15 < max(sizes) <= 47 * 2**10 if device is AMPERE else max(sizes) > 2**16


def test_heads_too_large_for_one_kernel_keep_their_tensor_cores():
    x = p.InputLayout("x", cldnn.Layout("f16", "bfyx", (2, 4, 512, 128)))
    options = cldnn.BuildOptions(precision="f16")
    graph = pipeline.checked_graph([x, p.Attention("y", "x", "x", "x")], options)
    kernels = [choice.kernel for choice in pipeline.compile_graph(graph, options, AMPERE).choices.values()]
    assert kernels.count("tensor_warps") == 2


def test_ptx_is_amended_as_its_kernel_needs():
    head, body = b".target sm_90, debug\n.reqntid 128, 1, 1\n", b"{\n// on sm_90a: wgmma.fence;"
    after = head.replace(b"90", b"90a") + b".minnctapersm 3\n{\nwgmma.fence;"
    assert ptx.amended(head + body, Kernel("", frozenset({Need.wgmma}), groups_per_unit=3)) == after
    assert ptx.amended(head + body, Kernel("")) == head + body
