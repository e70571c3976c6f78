"""Top-k, scatter and the gradients of reading at indices, at sizes where comparing all pairs would not do."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.training import graphs
from support import assert_close, executable_of, input_like, normal, run, topology_of
from support.devices import CPU, H100
from support.onnx_models import check_model, model_of


@pytest.fixture(params=["as it is", "as a GPU"])
def device(request, engine, monkeypatch):
    """A GPU merges many short runs, where a CPU sorts one long one."""
    if request.param == "as a GPU":
        description = replace(engine._backend.description, is_cpu=False, vector_width=4, compute_units=20)
        monkeypatch.setattr(engine._backend, "description", description)
    return engine


@pytest.mark.parametrize(
    ("shape", "k", "axis", "largest", "dtype"),
    [
        ((5003,), 5003, 0, True, np.float32),
        ((3, 20_011), 100, 1, False, np.float32),
        ((1031, 7), 2, 0, False, np.int64),
        ((2, 700), 699, 1, True, np.int32),
    ],
)
@pytest.mark.cases(3)
def test_top_k_is_stable(device, rng, shape, k, axis, largest, dtype):
    x = rng.integers(-50, 50, shape).astype(dtype)
    extremes = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-40] if dtype == np.float32 else []
    extremes = extremes or [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1]
    x.flat[rng.choice(x.size, 30, replace=False)] = np.resize(np.array(extremes, dtype), 30)
    order = torch.from_numpy(x).sort(dim=axis, descending=largest, stable=True).indices
    actual = run(device, [p.TopK("y", "x", k, axis, largest)], {"x": x})
    np.testing.assert_array_equal(actual, order.narrow(axis, 0, k))


def test_top_k_of_rising_values_and_of_equal_ones(device):
    x = np.stack([np.arange(3000), np.full(3000, 2**31 - 1), np.full(3000, -(2**31))]).astype(np.int32)
    actual = run(device, [p.TopK("y", "x", 40)], {"x": x})
    np.testing.assert_array_equal(actual, [range(2999, 2959, -1), range(40), range(40)])


TORCH_MODES = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


@pytest.mark.parametrize("mode", ["add", "max", "mean"])
def test_a_long_scatter_with_repeated_indices(device, rng, mode):
    x, values = normal(rng, 3, 1009), normal(rng, 2, 4001)
    indices = (rng.zipf(1.3, values.shape) % 1009).astype(np.int64)
    tensors = (torch.from_numpy(each) for each in (x.astype(float), indices, values.astype(float)))
    expected = torch.scatter_reduce(next(tensors), 1, *tensors, TORCH_MODES[mode])
    inputs = {"x": x, "indices": indices - 1009 * (indices % 2), "values": values}
    network = cldnn.compile(topology_of([p.Scatter("y", *inputs, 1, mode)], inputs), device)
    first, second = (network.run(inputs)["y"] for _ in range(2))
    assert_close(first, expected)
    assert first.tobytes() == second.tobytes()


def test_the_last_update_wins_and_one_out_of_range_changes_nothing(device, rng):
    x, values, indices = normal(rng, 500, 6), normal(rng, 2000, 6), rng.integers(0, 600, (2000, 1))
    expected = x.copy()
    for [index], row in zip(indices, values, strict=True):
        expected[index : index + 1] = row
    computed = p.Eltwise("computed", ["indices", "indices"], "max")  # An input would be refused.
    primitives = [computed, p.Scatter("y", "x", "computed", "values")]
    actual = run(device, primitives, {"x": x, "indices": indices, "values": values})
    np.testing.assert_array_equal(actual, expected)


def test_a_scatter_of_wide_integers_is_exact(each_engine, rng):
    x, values = (rng.integers(-(2**50), 2**50, size) for size in (300, 900))
    indices, expected = rng.integers(0, 300, 900), x.copy()
    np.add.at(expected, indices, values)
    inputs = {"x": x, "indices": indices, "values": values}
    np.testing.assert_array_equal(run(each_engine, [p.Scatter("y", *inputs, mode="add")], inputs), expected)


def slice_assignment(shape, columns):
    """As PyTorch's TorchScript exporter writes `x[..., columns] = u`."""
    indices = np.stack(np.meshgrid(*map(range, shape[:-1]), columns, indexing="ij"), -1)
    sizes = [",".join(map(str, each)) for each in (shape, indices.shape[:-1])]
    text = (
        f"(float[{sizes[0]}] x, float[{sizes[1]}] u) => (float[{sizes[0]}] y) {{ y = ScatterND(x, at, u) }}"
    )
    return model_of(text, at=indices), indices.shape[:-1]


@pytest.mark.parametrize("columns", [[0, 1], [-1, 3, 4, 70]])
def test_constant_indices_leave_one_kernel(engine, rng, columns):
    model, shape = slice_assignment((1, 3, 20, 20, 85), columns)
    check_model(engine, model, {"x": normal(rng, 1, 3, 20, 20, 85), "u": normal(rng, *shape)})
    assert len(executable_of(cldnn.compile(model, engine).program).steps) == 1


def test_the_transposes_around_a_slice_assignment_cancel(engine, rng):
    text = """(float[2,9,7] x, float[2,9,3] u) => (float[2,9,7] y) {
        a = Transpose<perm=[2,0,1]>(x) b = Transpose<perm=[2,0,1]>(u)
        c = ScatterND(a, at, b) y = Transpose<perm=[1,2,0]>(c) }"""
    model = model_of(text, at=[[1], [5], [-4]])
    check_model(engine, model, {"x": normal(rng, 2, 9, 7), "u": normal(rng, 2, 9, 3)})
    assert list(cldnn.compile(model, engine).program.nodes) == ["x", "u", "y"]


READS = {
    "an embedding": (lambda: p.Gather("y", "w", "at"), (997, 12), (3, 211), lambda w, at: w[at]),
    "a middle axis": (lambda: p.Gather("y", "w", "at", 1), (3, 997, 2), (400,), lambda w, at: w[:, at]),
    "elements": (
        lambda: p.GatherElements("y", "w", "at", 1),
        (3, 997),
        (2, 300),
        lambda w, at: w.gather(1, at),
    ),
    "a reflection": (
        lambda: p.Border("y", "w", [(0, 0), (5, 9)], "reflect"),
        (2, 997),
        (1,),
        lambda w, at: torch.nn.functional.pad(w, (5, 9), "reflect"),
    ),
    "a tiling": (lambda: p.Tile("y", "w", (3, 2)), (97, 83), (1,), lambda w, at: w.repeat(3, 2)),
}


def assert_same_gradients(engine, rng, primitives, weights, at, function):
    tensors = [torch.tensor(w, dtype=torch.float64, requires_grad=True) for w in weights.values()]
    y = function(*tensors, torch.from_numpy(at))
    targets = normal(rng, *y.shape)
    (y - torch.from_numpy(targets)).square().mean().backward()
    variables = (p.MutableData(id, w) for id, w in weights.items())
    topology = cldnn.Topology(input_like("at", at), *variables, *primitives)
    trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(y.numel()))
    trainer.step({"at": at}, targets)
    for (id, start), tensor in zip(weights.items(), tensors, strict=True):
        assert_close(trainer.read(id), start - y.numel() * tensor.grad.numpy())


@pytest.mark.parametrize("name", READS)
def test_the_gradient_of_reading_at_indices(each_engine, rng, name):
    primitive, shape, at_shape, function = READS[name]
    at = rng.zipf(1.3, at_shape) % 997
    assert_same_gradients(each_engine, rng, [primitive()], {"w": normal(rng, *shape)}, at, function)


@pytest.mark.parametrize("mode", [*TORCH_MODES, "overwrite"])
def test_the_gradients_of_a_long_scatter(engine, rng, mode, pytestconfig):
    def function(x, values, at):
        if mode == "overwrite":
            return x.scatter(0, at, values)
        return x.scatter_reduce(0, at, values, TORCH_MODES[mode])

    at = np.stack([rng.permutation(400)[:300] // (1 if mode == "overwrite" else 3) for _ in range(2)], 1)
    weights = {"x": normal(rng, 400, 2), "values": normal(rng, 300, 2)}
    device = engine if mode == "max" or pytestconfig.getoption("thorough") else cldnn.Engine("reference")
    assert_same_gradients(device, rng, [p.Scatter("y", "x", "at", "values", 0, mode)], weights, at, function)


def declared(id, dtype, *shape):
    return p.InputLayout(id, cldnn.Layout(dtype, "bfyx", shape))


def step_of(primitive, shape, at_shape=(1,)):
    primitives = [declared("at", "i64", *at_shape), p.MutableData("w", np.zeros(shape, "f")), primitive]
    return graphs.step_graph(primitives, graphs.Recipe(cldnn.MeanSquaredError("y"), cldnn.SGD(1), None))


def inference_of(*primitives):
    return pipeline.checked_graph(primitives, cldnn.BuildOptions())


GROWING = {
    "scatter": lambda n: inference_of(
        declared("x", "f32", n), declared("at", "i64", n), p.Scatter("y", "x", "at", "x")
    ),
    "top-k": lambda n: inference_of(declared("x", "f32", n), p.TopK("y", "x", n // 2)),
    "gather's gradient": lambda n: step_of(p.Gather("y", "w", "at"), (n, 4), (n,)),
    "resize's gradient": lambda n: step_of(p.Resize("y", "w", (1, 1, 2 * n), "linear"), (1, 1, n)),
    "wrapping's gradient": lambda n: step_of(p.Border("y", "w", [(3, 3)], "wrap"), (n,)),
    "global max pooling's gradient": lambda n: step_of(p.Pooling("y", "w", "max"), (1, 2, n)),
}


@pytest.mark.parametrize("description", [CPU, H100], ids=["CPU", "H100"])
@pytest.mark.parametrize("name", GROWING)
def test_no_loop_nest_grows_with_the_square(name, description):
    size = 50_021
    schedule = pipeline.compile_graph(GROWING[name](size), cldnn.BuildOptions(), description)
    problems = (variant.problem for _, variant in schedule.variants if not variant.problem.depends_on_data)
    assert sum(extent(x.kept) * extent(x.folded) for x in problems) < 8 * size * math.log2(size)
