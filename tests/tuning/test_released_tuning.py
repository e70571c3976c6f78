"""A tuning file that the first release wrote stays in force.

`tuning-v1-described.json` holds that release's keys, variant names and digests for `network`, on described
devices. Its times are made up. Each problem lists one variant of every kernel that applies.
"""

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.dump import Dump
from cldnn.compiler.passes import attention
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.candidates.generic.column_fold import ColumnFoldConfig
from cldnn.kernel_selector.records import Trial, Tuning, problem_key
from cldnn.kernel_selector.scopes import scope_of
from cldnn.kernel_selector.variant_names import current_name
from cldnn.storage.tuning_file import TuningFile
from support import ROOT
from support.devices import DESCRIBED

HALVING = "kernel void f(global float* x, global float* y) { y[get_global_id(0)] = x[get_global_id(0)] / 2; }"


def network(dtype):
    def data(id, *shape):
        return p.Data(id, np.ones(shape, {"f32": np.float32, "f16": np.float16}[dtype]))

    return [
        p.InputLayout("x", cldnn.Layout(dtype, "bfyx", (1, 32, 16, 16))),
        data("filters", 64, 32, 3, 3),
        p.Convolution("conv", "x", "filters", padding=1),
        p.Activation("relu", "conv", "relu"),
        data("taps", 64, 1, 3, 3),
        p.Convolution("depthwise", "relu", "taps", padding=1, groups=64),
        data("points", 64, 64, 1, 1),
        p.Convolution("pointwise", "depthwise", "points"),
        p.Pooling("pool", "pointwise", "max", 2),
        p.Reshape("heads", "pool", (1, 2, 64, 32)),
        p.Attention("attention", "heads", "heads", "heads"),
        data("weights", 256, 4096),
        p.FullyConnected("dense", "attention", "weights"),
        p.Softmax("softmax", "dense"),
        p.Contract("sum", "attention", "sum"),
        p.Cast("integers", "sum", "i32"),
        p.CustomKernel("custom", ["softmax"], HALVING, cldnn.Layout("f32", "bfyx", (1, 256))),
    ]


@pytest.mark.parametrize(("name", "dtype"), [("CPU", "f32"), ("Mali", "f32"), ("H100", "f16")])
def test_its_winners_are_chosen_and_nothing_is_ignored(monkeypatch, name, dtype):
    device, options = DESCRIBED[name], cldnn.BuildOptions()
    # That release fused attention only on tensor cores, and so it timed the three kernels elsewhere.
    monkeypatch.setattr(attention, "is_worth_fusing", lambda *_: bool(device.tensor_cores))
    sections = TuningFile(ROOT / "tests/data/tuning-v1-described.json").read()
    [records] = (section.records for section in sections if section.scope == scope_of(device))
    graph = pipeline.simplified(pipeline.checked_graph(network(dtype), options), options, device, Dump(None))
    schedule = pipeline.scheduled(graph, options, device, tuning := Tuning(sections, device))

    chosen = {problem_key(variant.problem): str(variant) for _, variant in schedule.variants}
    chosen[pipeline.key_of(graph)] = schedule.graph["relu"].format
    assert chosen == {key: record.winner for key, record in records.items()}
    assert all(choice.is_tuned for choice in schedule.choices.values() if choice.kernel)
    assert not tuning.ignored
    for _, variant in schedule.variants:
        for tried in records[problem_key(variant.problem)].trials:
            assert selector.variant_named(tried, variant.problem, device), tried


@pytest.mark.parametrize("name", ["CPU", "Mali"])
def test_it_still_serves_other_layers_where_attention_is_now_fused(name):
    device, options = DESCRIBED[name], cldnn.BuildOptions()
    tuning = Tuning(TuningFile(ROOT / "tests/data/tuning-v1-described.json").read(), device)
    schedule = pipeline.compile_graph(
        pipeline.checked_graph(network("f32"), options), options, device, tuning
    )
    assert schedule.choices["softmax"].is_tuned
    assert not tuning.ignored


def test_only_its_times_outlive_a_change_of_the_kernel():
    released, earlier, current = "a" * 16, "b" * 20, "c" * 20
    assert Trial(released, 1e-6).is_valid_for(current)
    assert not Trial(released, failure="it crashed").is_valid_for(current)
    assert not Trial(earlier, 1e-6).is_valid_for(current)


@pytest.mark.parametrize(
    ("stored", "current"),
    [
        (
            "reduction_columns: Columns(group_size=256, across=8, width=4, parts=2)",
            f"reduction_columns: {ColumnFoldConfig(256, 8, 4, 2)}",
        ),
        ("an_extension: Tile(parts=2)", "an_extension: Tile(parts=2)"),
    ],
)
def test_only_built_in_variants_are_renamed(stored, current):
    assert current_name(stored) == current_name(current) == current
