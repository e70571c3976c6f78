"""The training primitives, wired by hand, against PyTorch or float64."""

from itertools import permutations, product

import numpy as np
import pytest
import torch
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from support import assert_close, input_like, normal, run, topology_of

torch.set_num_threads(1)

MOMENTUM, DECAY, RATES = 0.7, 0.05, (0.1, 0.02, 0.3)


def tensor(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def adjoint(function, x, grad):
    x = tensor(x)
    return torch.autograd.grad(function(x), x, tensor(grad))[0].numpy()


def mutable(arrays):
    return [p.MutableData(id, array) for id, array in arrays.items()]


def descend(state, rate, gradient, parameter, previous, decay):
    """The rule of every `*GradWeights`, on those of the two buffers that `state` has."""
    if parameter in state:
        step = rate * (gradient + decay * state[parameter]) + MOMENTUM * state.get(previous, 0)
        state[parameter] = state[parameter] - step
        if previous in state:
            state[previous] = step


def check_three_steps(engine, update, start, draw_inputs, gradients, format="bfyx"):
    """`start` has some of the buffers w, b, prev_w and prev_b."""
    topology = topology_of([*mutable(start), update], draw_inputs(), format)
    network = cldnn.compile(topology, engine, format=format)
    network.momentum, network.weight_decay = MOMENTUM, DECAY
    expected = {id: array.astype(np.float64) for id, array in start.items()}
    for rate in RATES:
        inputs = draw_inputs()
        network.learning_rate = rate
        assert network.run(inputs) == {}
        of_weights, of_bias = gradients(**{id: array.astype(np.float64) for id, array in inputs.items()})
        descend(expected, rate, of_weights, "w", "prev_w", DECAY)
        descend(expected, rate, of_bias, "b", "prev_b", 0)
        for id, array in expected.items():
            assert_close(network.read(id), array)


@pytest.mark.parametrize("batch", [1, 3, 6, 300])
@pytest.mark.parametrize("format", ["bfyx", "yxfb", "byxf"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.cases(7)
def test_scale_grad_weights(engine, rng, dtype, format, batch):
    for has_bias, has_momentum in product([False, True], repeat=2):
        present = {"w": True, "b": has_bias, "prev_w": has_momentum, "prev_b": has_bias and has_momentum}
        check_three_steps(
            engine,
            p.ScaleGradWeights("update", "x", "grad", *(id if present[id] else None for id in present)),
            {id: normal(rng, 5) for id in present if present[id]},
            lambda: {id: normal(rng, batch, 5, 2, 3, dtype=dtype) for id in ("x", "grad")},
            lambda x, grad: ((x * grad).sum((0, 2, 3)), grad.sum((0, 2, 3))),
            format,
        )


def test_f16_parameters_take_a_sum_that_f16_cannot_hold(engine):
    inputs = dict.fromkeys(["x", "grad"], np.full((300, 2, 4, 4), 8, np.float16))
    update = [p.MutableData("w", np.zeros(2, np.float16)), p.ScaleGradWeights("update", "x", "grad", "w")]
    network = cldnn.compile(topology_of(update, inputs), engine)
    network.learning_rate = 2**-10
    network.run(inputs)
    assert network.read("w").tolist() == [-300, -300]


def buffers(rng, *shape):
    shapes = {"w": shape, "b": shape[:1], "prev_w": shape, "prev_b": shape[:1]}
    return {id: normal(rng, *shape) for id, shape in shapes.items()}


GEOMETRY = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
IMAGE, FILTERS, CONVOLVED = (3, 4, 8, 5), (6, 2, 3, 2), (3, 6, 4, 7)


def convolution_gradients(x, grad):
    of_weights = adjoint(lambda w: functional.conv2d(tensor(x), w, **GEOMETRY), np.zeros(FILTERS), grad)
    return of_weights, grad.sum((0, 2, 3))


def test_convolution_grad_weights(engine, rng):
    start = buffers(rng, *FILTERS)
    check_three_steps(
        engine,
        p.ConvolutionGradWeights("update", "x", "grad", *start, **GEOMETRY),
        start,
        lambda: {"x": normal(rng, *IMAGE), "grad": normal(rng, *CONVOLVED)},
        convolution_gradients,
    )


def test_convolution_grad_weights_gives_the_raw_gradient(engine, rng):
    inputs = {"x": normal(rng, *IMAGE), "grad": normal(rng, *CONVOLVED)}
    primitives = [
        p.Data("w", normal(rng, *FILTERS)),
        p.ConvolutionGradWeights("y", "x", "grad", "w", **GEOMETRY, output_gradient=True),
    ]
    assert_close(run(engine, primitives, inputs), convolution_gradients(**inputs)[0])


def test_convolution_grad_input(engine, rng):
    weights, grad = normal(rng, *FILTERS), normal(rng, *CONVOLVED)
    primitives = [p.Data("w", weights), p.ConvolutionGradInput("y", "g", "w", **GEOMETRY, input_size=(8, 5))]
    expected = adjoint(lambda x: functional.conv2d(x, tensor(weights), **GEOMETRY), np.zeros(IMAGE), grad)
    assert_close(run(engine, primitives, {"g": grad}), expected)


def test_fully_connected_grad_weights(engine, rng):
    start = buffers(rng, 7, 24)
    check_three_steps(
        engine,
        p.FullyConnectedGradWeights("update", "x", "grad", *start),
        start,
        lambda: {"x": normal(rng, 5, 2, 3, 4), "grad": normal(rng, 5, 7)},
        lambda x, grad: (grad.T @ x.reshape(5, 24), grad.sum(0)),
        "byxf",
    )


def test_fully_connected_grad_input(engine, rng):
    weights, grad = normal(rng, 7, 24), normal(rng, 5, 7)
    primitives = [p.Data("w", weights), p.FullyConnectedGradInput("y", "grad", "w")]
    assert_close(run(engine, primitives, {"grad": grad}), grad.astype(np.float64) @ weights)


@pytest.mark.parametrize("shape", [(4,), IMAGE])
def test_scale_grad_input(engine, rng, shape):
    scale, grad = normal(rng, *shape), normal(rng, *IMAGE)
    actual = run(engine, [p.Data("scale", scale), p.ScaleGradInput("y", "grad", "scale")], {"grad": grad})
    assert_close(actual, grad * (scale if shape == IMAGE else scale[:, None, None]))


@pytest.mark.parametrize("function", ["relu", "leaky_relu", "tanh", "gelu"])
def test_activation_grad(engine, rng, function):
    inputs = {"x": normal(rng, *IMAGE), "grad": normal(rng, *IMAGE)}
    actual = run(engine, [p.ActivationGrad("y", "x", "grad", function)], inputs)
    assert_close(actual, adjoint(getattr(functional, function), **inputs))


def test_activation_grad_refuses_a_step_function():
    with pytest.raises(cldnn.Error, match=r"'y'.*floor has no gradient"):
        p.ActivationGrad("y", "x", "grad", "floor")


@pytest.mark.parametrize("shape", [(5, 7), (2, 7, 3)])
def test_softmax_loss_grad(engine, rng, shape):
    logits, labels = normal(rng, *shape), rng.integers(7, size=(shape[0], *shape[2:]), dtype=np.int32)
    primitives = [p.Softmax("probabilities", "x"), p.SoftmaxLossGrad("y", "probabilities", "labels")]
    expected = adjoint(
        lambda x: functional.cross_entropy(x, torch.tensor(labels).long(), reduction="sum"), logits, 1.0
    )
    assert_close(run(engine, primitives, {"x": logits, "labels": labels}), expected)


def test_batch_norm_keeps_running_statistics(engine, rng):
    start = {"mean": normal(rng, 4), "variance": np.abs(normal(rng, 4))}
    norm = p.BatchNorm("y", "x", "mean", "variance", training=True, momentum=0.3)
    network = cldnn.compile(topology_of([*mutable(start), norm], {"x": normal(rng, *IMAGE)}), engine)
    running = {id: tensor(array).detach() for id, array in start.items()}
    for _ in range(3):
        x = 3 * normal(rng, *IMAGE) + 10
        expected = functional.batch_norm(tensor(x).detach(), *running.values(), training=True, momentum=0.3)
        assert_close(network.run({"x": x})["y"], expected.numpy())
        for id, statistic in running.items():
            assert_close(network.read(id), statistic.numpy())


def test_batch_norm_grad_does_not_clip(engine, rng):
    scale, inputs = normal(rng, 4), {"x": normal(rng, *IMAGE) + 3, "grad": 50 * normal(rng, *IMAGE)}
    actual = run(engine, [p.Data("scale", scale), p.BatchNormGrad("y", "x", "grad", "scale")], inputs)
    expected = adjoint(lambda x: functional.batch_norm(x, None, None, tensor(scale), training=True), **inputs)
    assert_close(actual, expected)


def test_max_unpooling_adds_where_windows_overlap(engine, rng):
    inputs = {"x": normal(rng, *IMAGE), "grad": normal(rng, 3, 4, 4, 3)}
    argmax = p.PoolingArgmax("argmax", "x", 3, 2, 1)
    actual = run(engine, [argmax, p.MaxUnpooling("y", "grad", "argmax", 3, 2, 1, output_size=(8, 5))], inputs)
    assert_close(actual, adjoint(lambda x: functional.max_pool2d(x, 3, 2, 1), **inputs))


@pytest.mark.parametrize("mode", ["average", "average_no_padding"])
def test_average_unpooling(engine, rng, mode):
    grad = normal(rng, 3, 4, 4, 3)
    actual = run(engine, [p.AverageUnpooling("y", "g", 3, 2, 1, output_size=(8, 5), mode=mode)], {"g": grad})
    expected = adjoint(
        lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=mode == "average"),
        np.zeros(IMAGE),
        grad,
    )
    assert_close(actual, expected)


def test_apply_adam(engine, rng):
    zeros = np.zeros((40, 50), np.float32)
    start = {"w": normal(rng, 40, 50), "m": zeros, "v": zeros, "step": np.float32(0)}
    adam = p.ApplyAdam("update", "grad", *start, beta1=0.8, beta2=0.99, epsilon=1e-3)
    network = cldnn.compile(topology_of([*mutable(start), adam], {"grad": zeros}), engine)
    weights = tensor(start["w"])
    optimizer = torch.optim.Adam([weights], betas=(0.8, 0.99), eps=1e-3)
    for rate in RATES:
        grad = normal(rng, 40, 50)
        network.learning_rate = optimizer.param_groups[0]["lr"] = rate
        network.run({"grad": grad})
        weights.grad = tensor(grad).detach()
        optimizer.step()
        assert_close(network.read("w"), weights.detach().numpy())
    assert network.read("step") == 3


WEIGHTS = np.float32([1, 2, 3])
BATCH = {"x": np.ones((2, 3), np.float32), "grad": np.full((2, 3), 0.5, np.float32)}
UPDATE = p.ScaleGradWeights("update", "x", "grad", "w")


@pytest.mark.parametrize("optimize", [True, False])
def test_readers_see_the_old_value_whatever_the_order_of_primitives(engine, optimize):
    readers = [p.Scale("forward", "x", "w"), p.Softmax("even", "grad"), p.ScaleGradInput("back", "even", "w")]
    for order in permutations([UPDATE, *readers]):
        topology = topology_of([*order, p.MutableData("w", WEIGHTS)], BATCH)
        network = cldnn.compile(topology, engine, optimize=optimize, outputs=["forward", "back", "w"])
        network.learning_rate, network.weight_decay = 1, 0
        for old in (WEIGHTS, WEIGHTS - 1):
            outputs = network.run(BATCH)
            assert_close(outputs["forward"], [old, old])
            assert_close(outputs["back"], [old / 3, old / 3])
            assert_close(outputs["w"], old - 1)  # As an output, a variable is what the run left.
            assert_close(network.read("w"), old - 1)


def test_a_view_of_a_variable_also_shows_the_old_value(engine):
    view = [p.Reshape("row", "w", (1, 3)), p.Eltwise("y", ["x", "row"], "prod")]
    topology = topology_of([p.MutableData("w", WEIGHTS), UPDATE, *view], BATCH)
    network = cldnn.compile(topology, engine, outputs=["y", "row"])
    network.learning_rate = 1
    outputs = network.run(BATCH)
    assert_close(outputs["row"], [WEIGHTS])
    assert_close(outputs["y"], [WEIGHTS, WEIGHTS])


def test_settings_belong_to_each_network_of_one_program(engine):
    state = mutable({"w": WEIGHTS, "prev": np.ones(3, np.float32)})
    update = p.ScaleGradWeights("update", "x", "grad", "w", prev_scale_grad="prev")
    program = cldnn.Program(engine, topology_of([*state, update], BATCH))
    changed, untouched = cldnn.Network(program), cldnn.Network(program)
    changed.learning_rate, changed.momentum, changed.weight_decay = 0.5, 0.25, 2
    assert (untouched.learning_rate, untouched.momentum, untouched.weight_decay) == (1e-5, 0.9, 0.0005)
    for network in (changed, untouched):
        network.run(BATCH)
        step = network.learning_rate * (1 + network.weight_decay * WEIGHTS) + network.momentum
        assert_close(network.read("prev"), step)
        assert network.program is program


def test_a_setting_does_not_reach_back_to_runs_already_enqueued(engine):
    network = cldnn.compile(topology_of([p.MutableData("w", WEIGHTS), UPDATE], BATCH), engine)
    network.weight_decay = 0
    for id, array in BATCH.items():
        network.set_input_data(id, array)
    for rate in range(20):
        network.learning_rate = rate
        network.execute()
    assert_close(network.read("w"), WEIGHTS - sum(range(20)))


@pytest.mark.parametrize("setting", ["learning_rate", "momentum", "weight_decay"])
@pytest.mark.parametrize(
    "value", [-0.1, np.nan, np.inf, 1e300, 10**400, "0.1", None], ids=lambda v: f"{v!s:.8}"
)
def test_a_bad_setting_is_refused_and_the_earlier_one_holds(engine, setting, value):
    network = cldnn.compile(topology_of([p.MutableData("w", WEIGHTS), UPDATE], BATCH), engine)
    network.learning_rate, network.weight_decay = 1, 0
    with pytest.raises(cldnn.Error, match=setting):
        setattr(network, setting, value)
    assert_close(network.read("w"), WEIGHTS, 0)
    network.run(BATCH)
    assert_close(network.read("w"), WEIGHTS - 1)


def test_two_updates_of_one_buffer_are_refused(engine):
    again = p.ScaleGradWeights("again", "x", "grad", "w")
    with pytest.raises(cldnn.Error, match=r"'again'.*'w' is updated twice.*'update'"):
        cldnn.compile(topology_of([p.MutableData("w", WEIGHTS), UPDATE, again], BATCH), engine)
    with pytest.raises(cldnn.Error, match=r"'update'.*one buffer twice"):
        p.ScaleGradWeights("update", "x", "grad", "w", bias="w")


def test_an_update_of_a_constant_is_refused(engine):
    with pytest.raises(cldnn.Error, match=r"'update'.*'w'.*MutableData"):
        cldnn.compile(topology_of([p.Data("w", WEIGHTS), UPDATE], BATCH), engine)


@pytest.mark.parametrize("label", [-1, 3, 0.5, np.nan, 2**32])
def test_a_label_out_of_range_is_refused_before_any_update(engine, label):
    topology = cldnn.Topology(
        input_like("x", BATCH["x"]),
        input_like("labels", np.int32([0, 0])),
        p.MutableData("w", WEIGHTS),
        p.SoftmaxLossGrad("grad", "x", "labels"),
        UPDATE,
    )
    network = cldnn.compile(topology, engine)
    with pytest.raises(cldnn.Error, match=r"'labels'.*out of range.*0 to 2"):
        network.run({"x": BATCH["x"], "labels": [0, label]})
    assert_close(network.read("w"), WEIGHTS, 0)


@pytest.mark.parametrize("move", [p.Reshape("flat", "labels", (2,)), p.Reorder("flat", "labels", "yxfb")])
def test_labels_are_also_checked_behind_a_node_that_only_moves_them(engine, move):
    inputs = {"x": BATCH["x"], "labels": np.float32([0, 3])}
    with pytest.raises(cldnn.Error, match=r"'labels'.*out of range"):
        run(engine, [move, p.SoftmaxLossGrad("grad", "x", "flat")], inputs)
