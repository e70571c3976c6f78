"""A step is whole or not taken, and each weight trains or is refused."""

import signal
from itertools import count

import numpy as np
import pytest
import safetensors.numpy
from test_faults import is_interrupted

import cldnn
from cldnn import primitives as p
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.formulas import Reduce
from cldnn.training.totals import total_of
from support import input_like, refused, run

X = np.float32([[1, 2], [3, 5]])
W = p.MutableData("w", np.float32([1, 2]))


def trainer_of(engine, *primitives, optimizer=None, **options):
    topology = cldnn.Topology(input_like("x", X), *primitives)
    return cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), optimizer or cldnn.Adam(), **options)


def with_a_root(engine, **options):
    """Where `x` has a zero the loss is finite, as are the gradients of all weights but `w`."""
    return trainer_of(
        engine,
        W,
        *(p.MutableData(id, np.float32([1, 1])) for id in ("mean", "variance", "scale")),
        p.Eltwise("product", ["x", "w"], "prod"),
        p.Activation("root", "product", "sqrt"),
        p.BatchNorm("y", "root", "mean", "variance", "scale", epsilon=1, training=True),
        **options,
    )


def variables_of(trainer):
    return {id: trainer._state.read(id).tolist() for id in trainer._state.layouts if "scale>" not in id}


@pytest.mark.parametrize("clip_norm", [None, 1])
def test_gradients_that_are_not_finite_are_reported_and_change_nothing(each_engine, clip_norm):
    trainer = with_a_root(each_engine, clip_norm=clip_norm)
    float(trainer.step({"x": X}, X))
    before = variables_of(trainer)
    with refused("'y'", "gradients of step 2 are not finite", "changed nothing"):
        float(trainer.step({"x": X - 1}, X))
    trainer.step({"x": X - 1}, X)
    assert variables_of(trainer) == before
    each_engine.finish()
    with refused("gradients of step 3"):
        trainer.step({"x": X}, X)
    float(trainer.step({"x": X}, X))
    assert variables_of(trainer)["<adam step>"] == 2


def test_mixed_precision_reports_gradients_that_no_loss_scale_cures(each_engine):
    trainer = with_a_root(each_engine, precision="f16")
    before = variables_of(trainer)
    for _ in range(26):
        assert np.isfinite(float(trainer.step({"x": X - 1}, X)))
    with refused("gradients of step 27 are not finite"):
        float(trainer.step({"x": X - 1}, X))
    assert variables_of(trainer) == before


def test_a_gradient_whose_square_overflows_is_finite(each_engine):
    trainer = trainer_of(each_engine, W, p.Eltwise("y", ["x", "w"], "prod"), optimizer=cldnn.SGD(1e-30))
    float(trainer.step({"x": np.full((2, 2), 1e15)}, 0 * X))
    np.testing.assert_allclose(trainer.read("w"), [0, 0], atol=1e-5)


def test_the_total_counts_each_value_of_unlike_tensors_once(each_engine, rng):
    shapes = [(), (), (5, 3), (2, 7), (2, 3, 3, 3), (4, 2, 1, 1), *((size,) for size in range(1, 35))]
    inputs = {f"g{n}": rng.integers(1, 9, shape).astype(np.float32) for n, shape in enumerate(shapes)}
    g = Builder()
    ids = [g.insert(input_like(id, array)) for id, array in inputs.items()]
    g.f32(total_of(g, ids, lambda x: x * x))
    added = [x for id, x in g.primitives.items() if id.startswith("#")]
    assert sum(isinstance(x, Reduce) for x in added) == 5
    assert run(each_engine, added, inputs) == sum(np.square(array).sum() for array in inputs.values())


PRODUCT = p.Eltwise("y", ["h", "w"], "prod")
REFERENCE = cldnn.Engine("reference")


def stuck(dtype=np.float32):
    return p.MutableData("stuck", np.ones((2, 2), dtype))


@pytest.mark.parametrize(
    ("primitives", "cause"),
    [
        ([stuck(), p.Activation("h", "stuck", "sign")], "sign"),
        ([stuck(), p.Eltwise("above", ["x", "stuck"], "gt"), p.Cast("h", "above", "f32")], "comparisons"),
        ([stuck(), p.Cast("whole", "stuck", "i32"), p.Cast("h", "whole", "f32")], "integers"),
        ([stuck(), p.FullyConnected("other head", "x", "stuck"), p.Reorder("h", "x")], "does not depend"),
        ([stuck(np.int32), p.Reorder("h", "stuck", dtype="f32")], "i32"),
        ([stuck(np.int8), p.Permute("turned", "stuck", (1, 0)), p.Cast("h", "turned", "f32")], "i8"),
    ],
)
def test_a_weight_that_would_not_train_is_named(primitives, cause):
    with pytest.warns(UserWarning, match="node 'stuck': .*cannot be trained.*make it Data") as caught:
        trainer_of(REFERENCE, W, *primitives, PRODUCT)
    assert cause in str(caught[0].message)


@pytest.mark.parametrize(
    "primitives",
    [
        [stuck(), p.Reorder("h", "x")],
        [stuck(bool), p.Cast("h", "stuck", "f32")],
        [stuck(np.int32), p.GatherElements("h", "x", "stuck", 0)],
    ],
    ids=["unread", "mask", "indices"],
)
def test_mutable_data_that_is_no_weight_is_kept(primitives):
    trainer = trainer_of(REFERENCE, W, *primitives, PRODUCT)
    float(trainer.step({"x": X}, -X))
    assert (trainer.read("stuck") == 1).all()
    assert (trainer.read("w") != W.values).all()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("device", "profiling", "stride"), [(None, False, 1), (None, True, 1), ("reference", False, 13)]
)
def test_after_ctrl_c_anywhere_the_step_count_is_adams(engine, tmp_path, device, profiling, stride):
    trainer = trainer_of(
        REFERENCE if device else engine, W, p.Reorder("h", "x"), PRODUCT, profiling=profiling
    )
    float(trainer.step({"x": X}, X))
    for at_call in count(0, stride):
        if not is_interrupted(lambda: float(trainer.step({"x": X}, X)), at_call):
            break
    trainer.save(tmp_path / "saved")
    with safetensors.safe_open(tmp_path / "saved", "numpy") as file:
        assert 2 < int(file.metadata()["steps"]) == file.get_tensor("variables/<adam step>")


def test_ctrl_c_leaves_a_checkpoint_loaded_whole_or_not_at_all(tmp_path):
    trainer = with_a_root(REFERENCE)
    trainer.save(tmp_path / "start")
    start = variables_of(trainer)
    float(trainer.step({"x": X}, X))
    later = variables_of(trainer)
    for at_call in count():
        assert is_interrupted(lambda: trainer.load(tmp_path / "start"), at_call)
        if variables_of(trainer) != later:
            break
    assert variables_of(trainer) == start


def test_a_handler_of_sigterm_sees_a_whole_step_and_stays_installed(monkeypatch):
    trainer, seen = with_a_root(REFERENCE), []
    executor = trainer._steppers.loaded_for(trainer._last_case).executor
    execute = executor.execute
    monkeypatch.setattr(executor, "execute", lambda: (execute(), signal.raise_signal(signal.SIGTERM)))

    def handler(*_):
        seen.append((trainer._steps, variables_of(trainer)["<adam step>"]))

    earlier = signal.signal(signal.SIGTERM, handler)
    try:
        trainer.step({"x": X}, X)
    finally:
        installed = signal.signal(signal.SIGTERM, earlier)
    assert (seen, installed) == ([(1, 1)], handler)
