"""Quantised and fixed-point operations, against: dequantise, compute in float64, round, saturate."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from test_reference import ACTIVATIONS
from torch.nn import functional

import cldnn
from cldnn import Quantization
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector.device import DotProduct
from support import assert_close, assert_within_one_step, normal, refused, run
from support.devices import NVIDIA, SMALL_MALI


@dataclass(frozen=True)
class Coding:
    """The oracle's own arithmetic for a stored type."""

    dtype: str
    scale: object = 1.0
    zero_point: object = 0

    @property
    def quantization(self):
        is_plain = np.all(self.scale == 1.0) and np.all(self.zero_point == 0)
        return None if is_plain else Quantization(np.ravel(self.scale), np.ravel(self.zero_point))

    @property
    def numpy(self):
        return cldnn.DType(self.dtype).numpy

    def random(self, rng, *shape):
        limits = np.iinfo(self.numpy)
        return rng.integers(limits.min, limits.max, shape, self.numpy, endpoint=True)

    def real(self, stored):
        return (stored.astype(np.float64) - self.zero_point) * self.scale

    def stored(self, real):
        limits = np.iinfo(self.numpy)
        steps = np.rint(np.nan_to_num(np.asarray(real, np.float64) / self.scale)) + self.zero_point
        return steps.clip(limits.min, limits.max).astype(self.numpy)

    def input(self, id, shape):
        return p.InputLayout(id, cldnn.Layout(self.dtype, "bfyx", shape, self.quantization))


F32, F16, U8 = Coding("f32"), Coding("f16"), Coding("u8")
ASYMMETRIC, COARSE = Coding("u8", 0.0371, 119), Coding("u8", 0.0613, 31)
SIGNED = Coding("i8", 0.0419, -17)
QS8, QS16 = Coding("i8", 2**-4), Coding("i16", 2**-11)
IMAGE = (2, 19, 7, 9)


def label(value):
    return f"{value.dtype}@{np.ravel(value.scale)[0]:.3g}" if isinstance(value, Coding) else None


def compiled(device, *primitives, **options):
    return cldnn.compile(cldnn.Topology(*primitives), device, **options)


def test_the_helpers_name_arms_types():
    assert Quantization.qasymm8(0.0371, 119) == ASYMMETRIC.quantization
    assert (Quantization.qs8(4), Quantization.qs16(11)) == (QS8.quantization, QS16.quantization)
    assert Quantization.qs8(1).quantize([0.25, 0.75, -100, 100], "i8").tolist() == [0, 2, -128, 127]
    assert Quantization(0.5, 3).dequantize([3, 0]).tolist() == [0, -1.5]


@pytest.mark.parametrize("coding", [ASYMMETRIC, QS8, QS16], ids=label)
def test_reorder_quantises_requantises_and_dequantises(engine, rng, coding):
    x = np.append(normal(rng, 1001) * 6, np.float32([np.inf, -np.inf, np.nan]))
    y = compiled(
        engine,
        F32.input("x", x.shape),
        p.Reorder("stored", "x", dtype=coding.dtype, output_quantization=coding.quantization),
        p.Reorder("other", "stored", dtype="i8", output_quantization=SIGNED.quantization),
        p.Reorder("real", "stored", dtype="f32"),
        outputs=["stored", "other", "real"],
    ).run({"x": x})
    with np.errstate(over="ignore"):
        assert_within_one_step(y["stored"], coding.stored(x))
    assert_within_one_step(y["other"], SIGNED.stored(coding.real(y["stored"])))
    assert_close(y["real"], coding.real(y["stored"]))


def test_ties_round_to_even(engine):
    halves = {"x": np.arange(-7, 8, 2, dtype=np.float32) / 32}
    quantize = p.Reorder("y", "x", dtype="i8", output_quantization=QS8.quantization)
    assert run(engine, [quantize], halves).tolist() == [-4, -2, -2, 0, 0, 2, 2, 4]


@pytest.mark.parametrize(("source", "target"), [(U8, U8), (ASYMMETRIC, COARSE)], ids=label)
@pytest.mark.cases(0)
def test_every_activation_on_every_byte(engine, source, target):
    x = np.arange(259).astype(np.uint8)
    cases = {str(arguments): arguments for arguments in ACTIVATIONS}
    activations = [
        p.Activation(id, "x", *arguments, output_quantization=target.quantization)
        for id, arguments in cases.items()
    ]
    actual = compiled(engine, source.input("x", x.shape), *activations).run({"x": x})
    for id, arguments in cases.items():
        with np.errstate(all="ignore"):
            expected = target.stored(ACTIVATIONS[arguments](source.real(x)))
        assert np.abs(actual[id].astype(int) - expected).max() <= 1, id


def test_an_activation_runs_in_place_but_spares_inputs_and_outputs(engine, rng):
    x = ASYMMETRIC.random(rng, *IMAGE)
    given = x.copy()
    primitives = [
        ASYMMETRIC.input("x", IMAGE),
        p.Activation("first", "x", "abs"),
        p.Activation("second", "first", "negative"),
    ]
    network = compiled(engine, *primitives, optimize=False)
    assert re.findall("in place of (.*)", network.program.explain()) == ["'first'"]
    first = ASYMMETRIC.stored(np.abs(ASYMMETRIC.real(x)))
    network.set_input_data("x", x)
    for _ in range(2):
        assert_array_equal(network.execute()["second"].numpy(), ASYMMETRIC.stored(-ASYMMETRIC.real(first)))
    assert_array_equal(x, given)

    network = compiled(engine, *primitives, optimize=False, outputs=["first", "second"])
    assert "in place" not in network.program.explain()
    assert_array_equal(network.run({"x": x})["first"], first)


@pytest.mark.parametrize("coding", [F32, F16, QS8, QS16], ids=label)
@pytest.mark.parametrize("arguments", [("relu",), ("bounded_relu", 6), ("lu_bounded_relu", 6, -1)], ids=str)
def test_batch_norm_and_its_activation_are_one_launch(engine, rng, coding, arguments):
    is_float = coding in (F32, F16)
    x = 4 * normal(rng, *IMAGE, dtype=coding.dtype) if is_float else coding.random(rng, *IMAGE)
    vectors = {id: normal(rng, 19) for id in ("mean", "scale", "shift")} | {"variance": rng.uniform(1, 2, 19)}
    network = compiled(
        engine,
        coding.input("x", IMAGE),
        *(p.Data(id, values) for id, values in vectors.items()),
        p.BatchNorm("norm", "x", "mean", "variance", "scale", "shift"),
        p.Activation("y", "norm", *arguments),
    )
    assert re.findall("(?:fuses|runs as) +(.*)", network.program.explain()) == ["'norm' + 'y'", "one launch"]
    mean, scale, shift, variance = (np.float64(values)[:, None, None] for values in vectors.values())
    expected = ACTIVATIONS[arguments]((coding.real(x) - mean) / np.sqrt(variance + 1e-5) * scale + shift)
    actual = network.run({"x": x})["y"]
    if is_float:
        assert_close(actual, expected)
    else:
        assert_within_one_step(actual, coding.stored(expected))


@pytest.mark.parametrize("coding", [F32, F16, QS8, QS16], ids=label)
def test_biases_accumulate_exactly_and_in_place(engine, rng, coding):
    if coding in (F32, F16):
        x, bias = normal(rng, 37, 5, dtype=coding.dtype), normal(rng, 37, dtype=coding.dtype)
        expected = x.T + bias
    else:
        x, bias = coding.random(rng, 37, 5), coding.random(rng, 37)
        expected = coding.stored(coding.real(x.T) + coding.real(bias))
        assert {expected.min(), expected.max()} == set(cldnn.DType(coding.dtype).limits)
    network = compiled(
        engine,
        coding.input("x", x.shape),
        p.Data("bias", bias, coding.quantization),
        p.Permute("rows", "x", (1, 0)),
        p.AccumulateBiases("y", "rows", "bias"),
        optimize=False,
    )
    assert "in place of 'rows'" in network.program.explain()
    assert_array_equal(network.run({"x": x})["y"], expected, strict=True)


def launched_constants(device, *primitives):
    options = cldnn.BuildOptions()
    (step,) = pipeline.compile_graph(pipeline.checked_graph(primitives, options), options, device).steps
    return {
        name: int(value) for name, value in re.findall(r"#define (\w+) (\d+)\b", step.launch.kernel.source)
    }


@pytest.mark.parametrize("coding", [F32, F16, QS8, QS16], ids=label)
@pytest.mark.parametrize(("name", "width"), [("Mali-T880", 16), ("Mali-T628", 16), ("Mali-G71", 8)])
def test_the_device_decides_the_width_for_biases(name, width, coding):
    inputs = coding.input("x", (256, 1000)), coding.input("bias", (1000,))
    constants = launched_constants(
        replace(SMALL_MALI, name=name), *inputs, p.AccumulateBiases("y", "x", "bias")
    )
    assert constants["WIDTH"] == width


@pytest.mark.parametrize("coding", [U8, ASYMMETRIC, F16, F32], ids=label)
@pytest.mark.parametrize("device", [NVIDIA, SMALL_MALI], ids=lambda device: device.name)
def test_an_activations_work_item_takes_16_bytes(device, coding):
    constants = launched_constants(
        device, coding.input("x", (8, 67, 57, 57)), p.Activation("y", "x", "rsqrt")
    )
    assert constants["WIDTH"] * constants["VECTORS_PER_ITEM"] * coding.numpy.itemsize >= 16


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("matrices", [(), (3,)], ids=["4-D", "5-D"])
def test_weights_become_columns_exactly(engine, rng, matrices, has_bias, dtype):
    w, bias = normal(rng, *matrices, 7, 5, 3, 2, dtype=dtype), normal(rng, *matrices, 7, dtype=dtype)
    expected = np.empty((*matrices, 31, 7), w.dtype)
    for feature, y, x in np.ndindex(5, 3, 2):
        expected[..., (feature * 3 + y) * 2 + x, :] = w[..., feature, y, x]
    expected[..., 30, :] = bias
    inputs = {"w": w, "bias": bias} if has_bias else {"w": w}
    actual = run(engine, [p.WeightsReshape("y", *inputs)], inputs)
    assert_array_equal(actual, expected[..., : 30 + has_bias, :], strict=True)


def per_filter(rng, dtype, shape, zero_points=(0, 1)):
    along = (shape[0], *[1] * (len(shape) - 1))
    return Coding(dtype, rng.uniform(0.0005, 0.001, along), rng.integers(*zero_points, along))


# The input's coding, the weights' shape, their dtype and range of zero points, and the window.
LAYERS = {
    "symmetric": (ASYMMETRIC, (21, 19, 3, 3), "i8", (0, 1), {"padding": 1}),
    "signed input": (SIGNED, (21, 19, 3, 2), "i8", (0, 1), {"padding": 2, "stride": 2, "dilation": 2}),
    "unsigned weights": (ASYMMETRIC, (21, 19, 1, 1), "u8", (128, 129), {}),
    "asymmetric weights": (ASYMMETRIC, (21, 19, 3, 3), "u8", (100, 150), {"padding": 1}),
    "depthwise": (ASYMMETRIC, (19, 1, 3, 3), "i8", (0, 1), {"padding": 1, "groups": 19}),
    "fixed point": (QS16, (21, 19, 3, 3), "i8", (0, 1), {"padding": 1}),
    "fully connected": (ASYMMETRIC, (37, 1197), "i8", (0, 1), None),
}


def check_layer(device, rng, name, **options):
    """Returns the kernel that ran."""
    source, shape, dtype, zero_points, window = LAYERS[name]
    weights, target = per_filter(rng, dtype, shape, zero_points), replace(source, scale=source.scale * 0.7)
    x, w = source.random(rng, *IMAGE), weights.random(rng, *shape)
    bias = rng.integers(-9000, 9000, shape[0], np.int32)
    kind = p.FullyConnected if window is None else p.Convolution
    network = compiled(
        device,
        source.input("x", IMAGE),
        p.Data("w", w, weights.quantization),
        p.Data("bias", bias),
        kind("y", "x", "w", "bias", **window or {}, output_quantization=target.quantization),
        **options,
    )
    reals = source.real(x), weights.real(w), bias * source.scale * weights.scale.ravel()
    input, *parameters = map(torch.from_numpy, reals)
    expected = (
        functional.linear(input.flatten(1), *parameters)
        if window is None
        else functional.conv2d(input, *parameters, **window)
    )
    assert_within_one_step(network.run({"x": x})["y"], target.stored(expected.numpy()))
    return network.program.nodes["y"].kernel


@pytest.mark.parametrize("name", LAYERS)
def test_integer_layers(engine, rng, name):
    check_layer(engine, rng, name)
    check_layer("reference", rng, name)


@pytest.mark.parametrize("instruction", DotProduct)
def test_each_dot_product(engine, rng, monkeypatch, instruction):
    description = engine._backend.description
    implied = {DotProduct.vnni: DotProduct.pmaddwd}.get(description.dot_product)
    if instruction not in (DotProduct.shifts, description.dot_product, implied):
        pytest.skip("the device lacks it")
    monkeypatch.setattr(engine._backend, "description", replace(description, dot_product=instruction))
    kernel = "int8_registers" if description.is_cpu else "int8_local"
    assert check_layer(engine, rng, "symmetric", kernels={"y": kernel}) == kernel


def test_sums_too_long_for_i32_stay_right(engine):
    depth, target = 70_001, Coding("u8", 2e7, 128)
    x, w = np.full((1, depth), 255, np.uint8), np.full((3, depth), -128, np.int8)
    layer = p.FullyConnected("y", "x", "w", output_quantization=target.quantization)
    actual = run(engine, [p.Data("w", w), layer], {"x": x})
    assert_within_one_step(actual, target.stored(np.full((1, 3), 255 * -128 * depth)))


@pytest.mark.parametrize("mode", ["max", "average", "average_no_padding"])
def test_pooling_pads_with_real_zero(engine, rng, mode):
    x = ASYMMETRIC.random(rng, *IMAGE)
    network = compiled(engine, ASYMMETRIC.input("x", IMAGE), p.Pooling("y", "x", mode, 3, 2, 1))
    real = torch.from_numpy(ASYMMETRIC.real(x))
    expected = (
        functional.max_pool2d(real, 3, 2, 1)
        if mode == "max"
        else functional.avg_pool2d(real, 3, 2, 1, count_include_pad=mode == "average")
    )
    assert_within_one_step(network.run({"x": x})["y"], ASYMMETRIC.stored(expected.numpy()))


def test_sums_and_joins_of_unlike_quantisations(engine, rng):
    a, b, target = ASYMMETRIC.random(rng, *IMAGE), COARSE.random(rng, *IMAGE), Coding("u8", 0.0817, 60)
    y = compiled(
        engine,
        ASYMMETRIC.input("a", IMAGE),
        COARSE.input("b", IMAGE),
        p.Eltwise("sum", ["a", "b"], "sum", output_quantization=target.quantization),
        p.Concatenation("joined", ["a", "b"]),
    ).run({"a": a, "b": b})
    assert_within_one_step(y["sum"], target.stored(ASYMMETRIC.real(a) + COARSE.real(b)))
    assert_within_one_step(y["joined"], np.concatenate([a, ASYMMETRIC.stored(COARSE.real(b))], axis=1))


MATRIX, BIASED = QS8.input("x", (4, 6)), p.AccumulateBiases("y", "x", "bias")
COLUMNS = p.WeightsReshape("y", "x", "bias")
STATISTICS = QS8.input("x", IMAGE), F32.input("mean", (19,)), F32.input("variance", (18,))


@pytest.mark.parametrize(
    ("primitives", "phrases"),
    [
        ([MATRIX, QS16.input("bias", (6,)), BIASED], ["bias 'bias'", "dtype i16", "convert it to i8"]),
        ([MATRIX, QS8.input("bias", (1, 6)), BIASED], ["bias 'bias'", "rank 2", "(6,)"]),
        ([MATRIX, QS8.input("bias", (5,)), BIASED], ["bias 'bias'", "length", "(6,)"]),
        ([MATRIX, Coding("i8", 2**-3).input("bias", (6,)), BIASED], ["fixed-point position", "Reorder"]),
        ([F32.input("x", (4, 3, 2, 2)), F16.input("bias", (4,)), COLUMNS], ["dtype f16", "to f32"]),
        ([F32.input("x", (4, 3, 2, 2)), F32.input("bias", (1, 4)), COLUMNS], ["rank 2", "(4,)"]),
        ([F32.input("x", (5, 4, 3, 2, 2)), F32.input("bias", (4,)), COLUMNS], ["rank 1", "(5, 4)"]),
        ([*STATISTICS, p.BatchNorm("y", "x", "mean", "variance")], ["variance", "(18,)", "(19,)"]),
        (
            [U8.input("x", (3,)), p.Activation("y", "x", "relu", output_quantization=Quantization(1, 256))],
            ["zero point 256", "0 to 255"],
        ),
        (
            [F32.input("x", (3,)), p.Activation("y", "x", "relu", output_quantization=Quantization(1))],
            ["output_quantization", "Reorder"],
        ),
    ],
)
def test_building_refuses_what_validate_does(engine, primitives, phrases):
    (error,) = cldnn.validate(cldnn.Topology(*primitives))
    with refused("node 'y'", str(error), *phrases):
        compiled(engine, *primitives)


@pytest.mark.parametrize(
    ("make", "phrases"),
    [
        *((lambda bad=bad: Quantization(bad), ["scale", "positive and finite"]) for bad in (0, -1, np.inf)),
        (lambda: Quantization([1, np.nan]), ["scale is nan"]),
        (lambda: Quantization(1, 0.5), ["zero point", "whole"]),
        (lambda: Quantization([1, 2], [0, 0, 0]), ["2 scales", "3 zero points"]),
        (lambda: Quantization.qasymm8(1, -1), ["zero point -1", "0 to 255"]),
        (lambda: Quantization.qs8(8), ["position", "0 to 7"]),
        (lambda: p.Data("w", np.zeros(3, np.int8), Quantization(1, 128)), ["'w'", "zero point 128"]),
        (lambda: p.Data("w", np.zeros(3, np.int8), Quantization([1, 2])), ["'w'", "2 scales", "(3,)"]),
        (lambda: p.Data("w", np.zeros(3), Quantization(1)), ["'w'", "f32 cannot be quantised"]),
    ],
)
def test_bad_quantisations(make, phrases):
    with refused(*phrases):
        make()
