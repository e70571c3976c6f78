"""Loops within one executable: their cost, their memory, their chains, and the tools that look at them."""

import numpy as np
import pytest
import torch

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.inspection import profiling, verification
from cldnn.runtime import repeats
from cldnn.runtime.backend import Chain
from support import assert_close, executable_of, normal, refused
from support.devices import HOPPER
from support.onnx_models import assert_agrees, compiling_nothing, model_of
from support.shaking import poisoned_memory

SIZE, DEPTH = 8, 5


class Layer:
    """An `Lstm` and PyTorch's, with the same weights."""

    def __init__(self, time="time", batch="batch", weights=p.Data):
        torch.manual_seed(0)
        self.oracle = torch.nn.LSTM(DEPTH, SIZE, bias=False).double()
        w, r = (self.in_our_order(x.detach()).astype(np.float32) for x in self.oracle.parameters())
        self.topology = cldnn.Topology(
            p.InputLayout("x", cldnn.Layout("f32", "bfyx", (time, batch, DEPTH))),
            weights("w", w),
            weights("r", r),
            p.Lstm("y", "x", "w", "r", append_cell=True),
        )

    @staticmethod
    def in_our_order(weights):
        return weights.reshape(4, SIZE, -1)[[0, 3, 1, 2]].reshape(4 * SIZE, -1).numpy()

    def expected(self, x):
        hidden, (_, cell) = self.oracle(torch.tensor(x).double())
        return torch.cat([hidden, cell])

    def check(self, network, x, tolerance=None):
        assert_close(network.run({"x": x})["y"], self.expected(x).detach().numpy(), tolerance)


def test_a_longer_sequence_takes_only_four_more_launches_for_each_step(engine, rng):
    layer, launches = Layer(), {}
    network = cldnn.compile(layer.topology, engine)
    for time, batch in (9, 3), (12, 2):
        layer.check(network, normal(rng, time, batch, DEPTH))
    with compiling_nothing(engine):
        for time in 1, 3001, 3000:
            layer.check(network, normal(rng, time, 2, DEPTH))
            launches[time] = len(network._loaded.executor.launched)
    assert launches[3001] - launches[3000] == 4
    assert network.run({"x": np.zeros((0, 2, DEPTH))})["y"].tolist() == [[[0] * SIZE] * 2]


def test_an_executable_does_not_grow_with_a_fixed_length():
    options = cldnn.BuildOptions(precision="f16")
    graphs = (pipeline.checked_graph(list(Layer(time, 2).topology), options) for time in (50, 50_000))
    short, long = (pipeline.compile_graph(graph, options, HOPPER) for graph in graphs)
    assert len(short.graph.nodes) == len(long.graph.nodes) < 30
    assert [loop.count for loop in long.loops] == [50_000]


def test_the_host_waits_within_a_long_run(engine, rng, monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_PENDING", 7)
    layer = Layer(9, 3)
    layer.check(cldnn.compile(layer.topology, engine), normal(rng, 9, 3, DEPTH))


def test_explain_profile_and_verify(engine, rng):
    layer = Layer()
    network = cldnn.compile(layer.topology, engine, profiling=True)
    for time, batch in (9, 3), (12, 2), (3, 2):
        layer.check(network, normal(rng, time, batch, DEPTH))
        assert network.program.explain().count(f"in each of {time} steps") == 4
        profile = profiling.profile(network, 1)
        names = [event["name"] for event in profile.trace["traceEvents"]]
        repeated = [kernel for kernel in profile.kernels if names.count(kernel.node) == time]
        operations = max(kernel.gflops_per_second * kernel.seconds * 1e9 for kernel in repeated)
        assert (len(repeated), operations) == (4, pytest.approx(time * batch * 4 * SIZE * (2 * SIZE + 1)))
        verdict = verification.verify(network, None)
        assert verdict.first_fault is None
        assert "y" in [finding.node for finding in verdict.nodes]


def test_tuning(engine, rng, tmp_path, pytestconfig):
    if not pytestconfig.getoption("thorough"):
        pytest.skip("it needs --thorough")
    layer = Layer(40, 3)
    cldnn.tune(layer.topology, tmp_path / "tuning.json", device=engine, budget=30)
    network = cldnn.compile(layer.topology, engine, tuning=tmp_path / "tuning.json")
    layer.check(network, normal(rng, 40, 3, DEPTH))


def test_quantising_keeps_a_named_length(rng):
    layer, weights = Layer(), normal(rng, 3, SIZE)
    layer.topology.add(
        p.Data("f", weights), p.Reshape("rows", "y", (-1, SIZE)), p.FullyConnected("z", "rows", "f")
    )
    x = normal(rng, 20, 2, DEPTH)
    network = cldnn.compile(cldnn.quantize(layer.topology, [{"x": x}], device="reference"), "reference")
    expected = layer.expected(x[:9]).detach().numpy().reshape(-1, SIZE) @ weights.T
    assert_close(network.run({"x": x[:9]})["z"], expected, 0.1)
    assert "u8" in {node.layout.dtype for node in network.program.nodes.values()}


def test_training_unrolls(rng):
    layer, x, target = Layer(9, 2, p.MutableData), normal(rng, 9, 2, DEPTH), normal(rng, 10, 2, SIZE)
    settings = cldnn.MeanSquaredError("y"), cldnn.SGD(1)
    trainer = cldnn.Trainer(cldnn.Engine("reference"), layer.topology, *settings)
    trainer.step({"x": x}, target)
    (layer.expected(x) - torch.tensor(target)).square().mean().backward()
    for weights in layer.oracle.parameters():
        weights.data -= weights.grad
    assert_close(trainer.predict({"x": x})["y"], layer.expected(x).detach().numpy())
    with refused("'y'", "2048"):
        cldnn.Trainer(cldnn.Engine("reference"), Layer(3000, 2, p.MutableData).topology, *settings)


@pytest.mark.parametrize(
    "options", [{}, {"format": "byxf"}, {"optimize": False}, {"precision": "f16"}], ids=str
)
def test_a_body_of_images_in_poisoned_memory(engine, rng, options, tmp_path, pytestconfig):
    if options and not pytestconfig.getoption("thorough"):
        pytest.skip("it needs --thorough")
    model = model_of(
        """(float[1, 16, 12, 12] s, float[9, 1, 16, 12, 12] x) => (float[1, 16, 12, 12] y, float[?] all) {
            start = Conv (s, mix)
            steady = Relu (start)
            last, all = Scan (start, x) <num_scan_inputs = 1, body = body (float[] old, float[] frame)
                => (float[] new, float[] means) {
                    a = Conv <group = 16, pads = [1, 1, 1, 1]> (old, each)
                    b = Conv (a, mix)
                    c = Add (b, frame)
                    d = Sub (steady, c)
                    new = Tanh (d)
                    means = GlobalAveragePool (old)
                }>
            y = Conv (last, mix)
        }""",
        each=normal(rng, 16, 1, 3, 3) / 5,
        mix=normal(rng, 16, 16, 1, 1) / 5,
    )
    inputs = {"s": normal(rng, 1, 16, 12, 12), "x": normal(rng, 9, 1, 16, 12, 12)}
    with poisoned_memory():
        network = cldnn.compile(model, engine, dump_dir=tmp_path, **options)
        assert_agrees(network, model, inputs, 2e-2 if "precision" in options else None)
    assert len(executable_of(network.program).loops) == 1


def test_no_chain_crosses_the_edge_of_a_loop(engine, rng, monkeypatch):
    """Here a chain is a list of kernels, and joins all that it is offered."""
    backend, launched = engine._backend, []

    class Links(list):
        __hash__, __eq__, on_resize, words = object.__hash__, object.__eq__, None, ()

    def chains(steps, arguments, items):
        return [Chain(range(len(steps)), Links(map(backend.bind, steps, arguments)))]

    monkeypatch.setattr(pipeline, "_wants_chains", lambda *_: True)
    monkeypatch.setattr(backend, "chains", chains)
    layer = Layer(9, 3)
    network = cldnn.compile(layer.topology, engine)
    queue = network._loaded.executor._queue

    def launch(kernels, launch=queue.launch):
        launched.extend(map(len, kernels))
        return launch([link for chain in kernels for link in chain])

    monkeypatch.setattr(queue, "launch", launch)
    layer.check(network, normal(rng, 9, 3, DEPTH))
    assert launched[1:-1] == [4] * 9


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("f16", 1e-2)])
def test_chains_end_where_a_step_does(engine, rng, monkeypatch, precision, tolerance):
    if not engine._backend.description.tensor_cores:
        pytest.skip("only NVIDIA's driver runs chains")
    monkeypatch.setattr(pipeline, "_SLOW_HOST", np.inf)
    layer = Layer()
    network = cldnn.compile(layer.topology, engine, precision=precision)
    for time, batch in (9, 3), (12, 2), (1, 2), (3000, 2), (50, 300), (12, 2):
        layer.check(network, normal(rng, time, batch, DEPTH), tolerance)
        executor = network._loaded.executor
        [loop] = executor.executable.loops
        chains = {chain.steps.start: len(chain.steps) for chain in executor.launches.chains}
        assert {loop.start, loop.stop} <= {*chains, len(executor.executable.steps)}
        assert any(length > 1 for start, length in chains.items() if loop.start <= start < loop.stop)
