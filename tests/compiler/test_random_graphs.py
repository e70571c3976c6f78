"""Random graphs, compiled in several ways, against the reference engine and ONNX Runtime.

Hypothesis draws a few, and shrinks one that fails. `--graphs START:END` runs that range of seeds as well,
and an eighth as many with named sizes.
"""

import warnings
from contextlib import nullcontext, suppress
from functools import partial
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cldnn
from cldnn.primitives.core.dtypes import LARGEST_F16
from support import assert_close, normal
from support.named_sizes import symbolic_at_once
from support.onnx_models import by_onnx_runtime
from support.random_graphs import Draws, NamedGraph, RandomGraph, TransformerGraph, WildGraph
from support.random_models import REFUSALS, NamedModel, RandomModel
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
    graph = draws.pick([RandomGraph, WildGraph, TransformerGraph])(random, draws.between(1, 4), trains=True)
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


def accepted(run, cases, refusals=cldnn.Error):
    """The cases that `run` does not refuse."""
    kept = []
    for case in cases:
        with suppress(refusals):
            run(case)
            kept.append(case)
    return kept


def numbered(results):
    return {f"{name} of run {at}": x for at, result in enumerate(results) for name, x in result.items()}


def is_empty(inputs):
    return not all(x.size for x in inputs.values())


def crops_to_nothing(reference, inputs):
    """That is refused for a fixed shape, which is all that the reference engine runs."""
    try:
        reference.run(inputs)
    except cldnn.Error as error:
        return "it leaves nothing" in str(error)
    return False


def check_named_inference(engine, random):
    draws = Draws(random)
    kind = draws.pick(["f32", "f32", "f32", "quantised", "f16"])
    graph = NamedGraph(random, draws.between(2, 6), quantises=kind == "quantised")
    reference = cldnn.compile(graph.topology, "reference", outputs=graph.outputs)
    cases = [x for x in map(graph.inputs_at, graph.other_sizes()) if not crops_to_nothing(reference, x)]
    if not cases:
        pytest.skip("it crops to nothing at every size")
    valid = accepted(reference.run, cases)
    assert valid[0] is cases[0]
    # A kernel that needs a size as a number cannot be made for 0.
    device = cldnn.compile(graph.topology, engine, outputs=graph.outputs)
    for inputs in filter(is_empty, valid):
        try:
            device.run(inputs)
        except cldnn.Error as error:
            if "needs its value at compile time" not in str(error):
                raise
            cases = [x for x in cases if x is not inputs]

    def compute(engine, **options):
        network, results = cldnn.compile(graph.topology, engine, outputs=graph.outputs, **options), []
        for inputs in cases:
            if any(inputs is x for x in valid):
                results.append(network.run(inputs))
            else:
                assert not accepted(network.run, [inputs]), "only the reference engine refuses these sizes"
        return numbered(results)

    limits = F16 if kind == "f16" else F32
    compare(engine, draws, graph, compute, limits, {"precision": "f16" if kind == "f16" else "f32"})


def check_named_gradients(engine, random):
    draws = Draws(random)
    graph = NamedGraph(random, draws.between(1, 3), trains=True)
    offset = graph.add(cldnn.primitives.MutableData("offset", normal(draws.rng)))
    y = cldnn.primitives.Eltwise("y", [graph.computed[-1], offset], "sum")
    topology = cldnn.Topology(*graph.primitives, y)
    reference = cldnn.compile(topology, "reference", outputs=["y"])
    cases = accepted(reference.run, (x for x in map(graph.inputs_at, graph.other_sizes()) if not is_empty(x)))
    targets = [normal(draws.rng, *reference.run(inputs)["y"].shape) for inputs in cases]

    def compute(engine, **options):
        """Each step starts from the first weights, and has a rate at which its gradients outweigh them."""
        trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(1), **options)
        first, results = {id: trainer.read(id) for id in trainer._mutable}, []
        for inputs, labels in zip(cases, targets, strict=True):
            trainer.learning_rate = 100 * labels.size
            loss = np.float32(float(trainer.step(inputs, labels)))
            results.append({"loss": loss, **{id: trainer.read(id) for id in first}})
            for id, values in first.items():
                trainer.write(id, values)
        return numbered(results)

    compare(engine, draws, graph, compute, F32, {})


def check_named_onnx(engine, random):
    draws = Draws(random)
    model = NamedModel(random, draws.between(2, 6))
    oracle = partial(by_onnx_runtime, model.model)
    # ONNX Runtime may crash on an empty input to that operator.
    is_fragile = any(node.op_type == "ConvTranspose" for node in model.model.graph.node)
    cases = [x for x in model.other_inputs() if not (is_fragile and is_empty(x))]
    cases = accepted(oracle, cases, REFUSALS)
    filled = [x for x in cases if not is_empty(x) and not is_empty(oracle(x))]

    def compute(engine, **options):
        network = cldnn.compile(model.model, engine, **options)
        results = numbered([*map(network.run, filled)])
        # Where nothing is left, ONNX leaves much undefined, such as a mean or a window. Those may be refused.
        for inputs in accepted(network.run, (x for x in cases if not any(x is other for other in filled))):
            for name, expected in oracle(inputs).items():
                actual = network.run(inputs)[name]
                assert actual.shape == expected.shape, name
                if not is_empty(inputs):
                    assert_close(actual, expected, 1e-3)
        return results

    compare(engine, draws, model, compute, F32, {}, numbered(map(oracle, filled)))


pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be trained", "ignore:.*compiled again and again")
CHECKS = check_inference, check_gradients, check_onnx


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=2)
@given(random=st.randoms(use_true_random=False))
def test_a_few(engine, check, random):
    check(engine, random)


def pytest_generate_tests(metafunc):
    seeds = range(*map(int, metafunc.config.getoption("graphs").split(":")))
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", seeds)
    if "named_seed" in metafunc.fixturenames:
        metafunc.parametrize("named_seed", range(seeds.start // 8, seeds.stop // 8))


def test_by_seed(engine, seed):
    (check_inference, *CHECKS)[seed % 4](engine, Random(seed))


def test_named_sizes_by_seed(engine, named_seed):
    check = (check_named_inference, check_named_onnx, check_named_gradients)[named_seed % 3]
    with symbolic_at_once():
        check(engine, Random(named_seed))
