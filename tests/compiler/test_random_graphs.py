"""Random graphs, compiled in several ways, against the reference engine and ONNX Runtime.

Hypothesis draws a few, and shrinks one that fails. `--graphs START:END` runs that range of seeds as well.
"""

import warnings
from contextlib import nullcontext
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cldnn
from cldnn.primitives.core.dtypes import LARGEST_F16
from support import normal
from support.onnx_models import by_onnx_runtime
from support.random_graphs import Draws, RandomGraph, WildGraph
from support.random_models import RandomModel
from support.shaking import any_kernels, assert_within_rounding, poisoned_memory, with_roundings

F32, F16 = (1e-6, 1e-5), (1e-3, 2e-3)
"""The size of one rounding, with room for the order of sums; and the tolerance."""


def compare(engine, draws, subject, compute, limits, options, expected=None):
    """`compute(engine, **options)` as it is optimised; then unoptimised, or on any kernels and formats.

    `expected` comes from an outside oracle, which vouches for the reference engine.
    """
    reference = cldnn.Engine("reference")
    exact = compute(reference)
    if not all(np.isfinite(values).all() for values in exact.values()):
        pytest.skip("it overflows")
    shaken = with_roundings(lambda: compute(reference), limits[0])
    if expected:
        assert_within_rounding(expected, exact, shaken, 1e-4)
    other = {"optimize": draws.chance(0.6), "format": draws.pick([None, *cldnn.Format])}
    for way, forcing in (({}, nullcontext()), (other, any_kernels(engine, draws))):
        with forcing if engine.name != "reference" else nullcontext(), poisoned_memory():
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", ".*overflow f16")
                    assert_within_rounding(compute(engine, **options, **way), exact, shaken, limits[1])
            except RuntimeWarning:
                assert largest_value(subject) > LARGEST_F16 * 0.99, f"a false alarm in\n{subject!r}"
            except Exception as failure:
                failure.add_note(f"with {options | way}, in\n{subject!r}")
                raise


def largest_value(graph):
    """Of any node, on the reference engine."""
    ids = [primitive.id for primitive in graph.primitives]
    network = cldnn.compile(graph.topology, "reference", outputs=ids)
    network.run(graph.inputs)
    executor = network._loaded.executor
    values = (executor.fetch(id).result().astype(float) for id in executor.executable.tensors)
    return max(np.abs(x[np.abs(x) < 1e37]).max(initial=0) for x in values)


def after_a_run_on_nan(network, inputs):
    """Unless the network has a memory, that run may leave no trace."""
    if network.program._fixed and not network.program._stated_graphs()[-1].updated:
        network.run({id: x * np.nan if x.dtype.kind == "f" else x for id, x in inputs.items()})
    return network.run(inputs)


def check_inference(engine, random):
    draws = Draws(random)
    kind = draws.pick(["f32", "f32", "quantised", "quantised", "mixed dtypes", "f16", "f16"])
    dtypes = ("f32", "f16") if kind == "mixed dtypes" else ("f32",)
    drawn = WildGraph if kind in ("f32", "f16") and draws.chance(0.6) else RandomGraph
    graph = drawn(random, draws.between(2, 7), dtypes, quantises=kind == "quantised")

    def compute(engine, **options):
        network = cldnn.compile(graph.topology, engine, outputs=graph.outputs, **options)
        return after_a_run_on_nan(network, graph.inputs)

    limits = F16 if kind in ("f16", "mixed dtypes") else F32
    compare(engine, draws, graph, compute, limits, {"precision": "f16" if kind == "f16" else "f32"})


def check_gradients(engine, random):
    draws = Draws(random)
    graph = draws.pick([RandomGraph, WildGraph])(random, draws.between(1, 4), trains=True)
    last = graph.layouts[graph.computed[-1]]
    offsets = graph.add(cldnn.primitives.MutableData("offsets", normal(draws.rng, *last.shape[-1:])))
    graph.add(cldnn.primitives.Eltwise("y", [graph.computed[-1], offsets], "sum"))
    topology, targets = cldnn.Topology(*graph.primitives), normal(draws.rng, *last.shape)
    # At this rate the gradients outweigh the weights that they are added to.
    optimizer = cldnn.SGD(lr=100 * last.size, momentum=draws.pick([0, 0.9]))
    clip_norm = draws.pick([None, None, 0.1])

    def compute(engine, **options):
        trainer = cldnn.Trainer(
            engine, topology, cldnn.MeanSquaredError("y"), optimizer, clip_norm, **options
        )
        loss = np.float32(float(trainer.step(graph.inputs, targets)))
        return {"loss": loss, **{id: trainer.read(id) for id in trainer._mutable}}

    compare(engine, draws, graph, compute, F32, {})


def check_onnx(engine, random):
    draws = Draws(random)
    model = RandomModel(random, draws.between(2, 6))

    def compute(engine, **options):
        return after_a_run_on_nan(cldnn.compile(model.model, engine, **options), model.inputs)

    compare(engine, draws, model, compute, F32, {}, by_onnx_runtime(model.model, model.inputs))


pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be trained")
CHECKS = check_inference, check_gradients, check_onnx


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=5)
@given(random=st.randoms(use_true_random=False))
def test_a_few(engine, check, random):
    check(engine, random)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, metafunc.config.getoption("graphs").split(":"))))


def test_by_seed(engine, seed):
    (check_inference, *CHECKS)[seed % 4](engine, Random(seed))
