"""Recurrent layers, whose steps are repeated on the device."""

import numpy as np
import pytest

import cldnn
from support import assert_close, normal
from support.onnx_models import assert_agrees, by_onnx_runtime, compiling_nothing, model_of

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
SIZE, DEPTH = 8, 5


def layer(rng, operator, direction="forward", attributes="", has_lengths=False, layout=0):
    """With a bias and initial states, and for an LSTM with lengths also with peepholes."""
    ways, rows = 1 + (direction == "bidirectional"), GATES[operator] * SIZE
    shapes = {"w": (ways, rows, DEPTH), "r": (ways, rows, SIZE), "b": (ways, 2 * rows)}
    states = ["h", "c"] if operator == "LSTM" else ["h"]
    if has_lengths and operator == "LSTM":
        shapes["p"] = (ways, 3 * SIZE)
    x, state = ("batch, time", f"batch, {ways}") if layout else ("time, batch", f"{ways}, batch")
    inputs = [f"float[{x}, {DEPTH}] x", *(f"float[{state}, {SIZE}] {name}" for name in states)]
    outputs = ["y", *(f"last_{name}" for name in states)]
    settings = f'direction = "{direction}", hidden_size = {SIZE}, layout = {layout}{attributes}'
    arguments = ["x, w, r, b", "n" if has_lengths else '""', *states, *shapes.keys() & {"p"}]
    return model_of(
        f"""({", ".join(inputs + ["int32[batch] n"] * has_lengths)})
        => (float[?, ?, ?, ?] {", float[?, ?, ?] ".join(outputs)})
        {{ {", ".join(outputs)} = {operator} <{settings}> ({", ".join(arguments)}) }}""",
        **{name: normal(rng, *shape) / 4 for name, shape in shapes.items()},
    )


def inputs_for(rng, model, time, batch):
    sizes, inputs = {"time": time, "batch": batch}, {}
    for input in model.graph.input:
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in input.type.tensor_type.shape.dim]
        inputs[input.name] = normal(rng, *shape)
    return inputs | ({"n": rng.integers(1, time + 1, batch, np.int32)} if "n" in inputs else {})


LAYERS = [
    ("LSTM", "bidirectional", "", True),
    ("GRU", "reverse", ", linear_before_reset = 1", False),
    ("LSTM", "forward", ", clip = 0.7, input_forget = 1", False),
    ("GRU", "bidirectional", "", True),
    ("RNN", "bidirectional", ', activations = ["Relu", "Tanh"]', True),
]


@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_one_executable_takes_any_length_and_batch(engine, rng, request, case):
    if case != LAYERS[1] and not request.config.getoption("thorough"):
        pytest.skip("it needs --thorough")
    model = layer(rng, *case)
    network = cldnn.compile(model, engine)
    for time, batch in (9, 3), (12, 2):
        assert_agrees(network, model, inputs_for(rng, model, time, batch))
    with compiling_nothing(engine):
        for time, batch in (1, 1), (2, 5), (2100, 2), (7, 37):
            assert_agrees(network, model, inputs_for(rng, model, time, batch))
    assert "specialised" not in network.program.explain()


@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_on_the_reference_engine(rng, case):
    model = layer(rng, *case)
    network = cldnn.compile(model, "reference")
    for time, batch in (1, 2), (11, 3):
        assert_agrees(network, model, inputs_for(rng, model, time, batch))


def test_no_steps_leave_the_states_and_no_rows_give_nothing(each_engine, rng):
    model = layer(rng, *LAYERS[1])
    network = cldnn.compile(model, each_engine)
    for time, batch in (9, 3), (12, 2), (0, 2), (9, 0):
        inputs = inputs_for(rng, model, time, batch)
        outputs = network.run(inputs)
        assert (outputs["y"].shape, outputs["last_h"].shape) == ((time, 1, batch, SIZE), (1, batch, SIZE))
        assert time or np.array_equal(outputs["last_h"], inputs["h"])


def test_the_batch_may_come_first(engine, pytestconfig):
    """ONNX Runtime lacks this layout, so it is given the other."""
    models = [layer(np.random.default_rng(1), "RNN", "reverse", layout=layout) for layout in (0, 1)]
    device = engine if pytestconfig.getoption("thorough") else "reference"
    network, rng = cldnn.compile(models[1], device), np.random.default_rng(2)
    for time, batch in (9, 3), (12, 2), (1, 4):
        inputs = inputs_for(rng, models[0], time, batch)
        actual = network.run({name: x.swapaxes(0, 1) for name, x in inputs.items()})
        expected = by_onnx_runtime(models[0], inputs)
        assert_close(actual["y"], expected["y"].transpose(2, 0, 1, 3))
        assert_close(actual["last_h"], expected["last_h"].swapaxes(0, 1))


def test_in_f16(engine, rng):
    model = layer(rng, "LSTM")
    network = cldnn.compile(model, engine, precision="f16")
    for time, batch in (9, 3), (300, 2):
        inputs = inputs_for(rng, model, time, batch)
        actual = network.run(inputs)
        for name, expected in by_onnx_runtime(model, inputs).items():
            assert_close(actual[name], expected, 5e-3)
