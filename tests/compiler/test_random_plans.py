"""Random graphs of real sizes, compiled as far as plans for described devices, with every build option.

`--plans START:END` chooses the seeds.
"""

from random import Random

import pytest

import cldnn
from cldnn.compiler import pipeline
from cldnn.kernel_selector import selector
from cldnn.training import graphs
from support.devices import DESCRIBED
from support.random_graphs import Draws, LargeGraph

STATED_LIMITS = "too large", "do not fit in 31 bits"


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(*map(int, metafunc.config.getoption("plans").split(":"))))


def drawn_graph(random):
    """An inference or a training step, and what it was made from."""
    draws = Draws(random)
    kind = draws.pick(["f32", "f32", "f32", "mixed dtypes", "quantised", "training", "training"])
    dtypes = ("f32", "f16") if kind == "mixed dtypes" else ("f32",)
    drawn = LargeGraph(random, draws.between(1, 4), dtypes, kind == "quantised", kind == "training")
    if kind != "training":
        return pipeline.checked_graph(drawn.primitives, cldnn.BuildOptions(outputs=drawn.outputs)), drawn
    last = drawn.computed[-1]
    offsets = drawn.source((1,), last, kinds=["mutable"])
    drawn.add(cldnn.primitives.Eltwise("y", [last, offsets], "sum"))
    optimizer = draws.pick([cldnn.SGD(0.1, momentum=0.9), cldnn.AdamW(0.1)])
    recipe = graphs.Recipe(cldnn.MeanSquaredError("y"), optimizer, draws.pick([None, 1.0]), draws.chance(0.5))
    return graphs.step_graph(drawn.primitives, recipe), drawn


def assert_launchable(schedule, device):
    for step in schedule.steps:
        assert 0 < step.launch.group_size <= device.max_work_group
        assert 0 < step.launch.groups * step.launch.group_size < 2**32
        for place, tensor in zip(step.arguments, step.launch.tensors, strict=True):
            assert tensor.by_value or place.nbytes >= tensor.nbytes


def test_by_seed(seed):
    draws = Draws(random := Random(seed))
    graph, drawn = drawn_graph(random)
    device = DESCRIBED[draws.pick(DESCRIBED)]
    options = cldnn.BuildOptions(
        precision=draws.pick(cldnn.Precision),
        optimize=draws.chance(0.7),
        format=draws.pick([None, None, *cldnn.Format]),
        profiling=draws.chance(0.1),
    )
    try:
        schedule = pipeline.compile_graph(graph, options, device)
        assert_launchable(schedule, device)
        # Any other kernel that `explain` offers can be forced.
        for id, variant in schedule.variants[: 1 + draws.between(0, 3)][-1:]:
            kernel = draws.pick(schedule.choices[id].ranking.seconds)
            assert selector.best_variant(variant.problem, kernel, device).plan
    except cldnn.Error as error:
        if not any(phrase in str(error) for phrase in STATED_LIMITS):
            raise
        pytest.skip("it is past a stated limit")
    except Exception as failure:
        failure.add_note(f"for {device.name}, with {options}, in\n{drawn!r}")
        raise
