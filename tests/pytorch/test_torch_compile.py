"""`torch.compile(backend="cldnn")` beside eager mode."""

import copy
import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import cldnn
from cldnn.jit.specialiser import Specialiser
from cldnn.runtime.memory import DeviceTensor
from support import assert_close


@pytest.fixture(autouse=True)
def _afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def compiles(monkeypatch):
    """A list with an item for each executable that has been compiled."""
    cases, original = [], Specialiser.compiled
    monkeypatch.setattr(Specialiser, "compiled", lambda *args: cases.append(args[1]) or original(*args))
    return cases


def compiled(model, device="reference", dynamic=None, **options):
    options = {"device": device, "fallback": False, **options}
    return torch.compile(model, backend="cldnn", dynamic=dynamic, options=options)


def assert_same(ours, theirs, tolerance=1e-4):
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        assert a.dtype == b.dtype
        assert_close(a.detach().double().numpy(), b.detach().double().numpy(), tolerance)


def convolutional():
    layers = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


class Decoder(nn.Module):
    """With tied weights and grouped heads."""

    def __init__(self):
        super().__init__()
        self.table, self.norm, self.mix = (
            nn.Embedding(11, 16, padding_idx=0),
            nn.LayerNorm(16),
            nn.Linear(16, 32),
        )

    def forward(self, ids):
        x = self.table(ids)
        query, key, value = self.mix(self.norm(x)).unflatten(2, (4, 8)).transpose(1, 2).split([2, 1, 1], 1)
        y = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return functional.gelu(x + y.transpose(1, 2).flatten(2)) @ self.table.weight.T


def train_both(theirs, batches, **options):
    ours = copy.deepcopy(theirs)
    runs = [
        (model, torch.optim.SGD(model.parameters(), 0.05)) for model in (compiled(ours, **options), theirs)
    ]
    for x in batches:
        for model, optimizer in runs:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        assert_same(*([x.grad for x in model.parameters()] for model in (ours, theirs)))
    assert_same(ours.state_dict(), theirs.state_dict())


def test_a_convolutional_network_trains_and_keeps_its_statistics(engine):
    train_both(convolutional(), [torch.randn(4, 3, 9, 9) for _ in range(2)], device=engine)


def test_a_decoder_trains_on_any_batch_and_length_with_one_compile_for_each_pass(engine, compiles):
    shapes = (2, 20), (3, 7), (4, 33)
    train_both(Decoder(), [torch.randint(11, shape) for shape in shapes], device=engine, dynamic=True)
    assert len(compiles) == 2


def test_saved_activations_stay_on_the_device(monkeypatch):
    fetched, original = [], DeviceTensor.numpy
    monkeypatch.setattr(
        DeviceTensor, "numpy", lambda x, into: fetched.append(into.shape) or original(x, into)
    )
    compiled(nn.Sequential(nn.Linear(3, 7), nn.Tanh(), nn.Linear(7, 2)))(torch.randn(5, 3)).sum().backward()
    assert sorted(map(math.prod, fetched)) == [2, 7, 10, 14, 21]


def test_two_forward_passes_share_one_backward_pass_which_can_run_again():
    theirs, (a, b) = Decoder(), torch.randint(11, (2, 2, 5))
    ours = copy.deepcopy(theirs)
    for model in compiled(ours), theirs:
        loss = (model(a) * checkpoint(model, b, use_reentrant=False)).mean()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_same(*([x.grad for x in model.parameters()] for model in (ours, theirs)))


CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "through data": lambda model: model[0].weight.data.mul_(2),
    "one value": lambda model: model[6].bias.data[1].add_(5),
    "new data": lambda model: setattr(model[6].weight, "data", torch.randn(4, 8)),
    "a buffer": lambda model: model[1].running_mean.data.add_(1),
    "through NumPy": lambda model: model[6].weight.detach().numpy().__imul__(3),
    "a state": lambda model: model.load_state_dict(convolutional().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_no_weight_is_stale_and_a_steady_one_is_compiled_once(change, compiles):
    model, x = convolutional().eval(), torch.randn(2, 3, 9, 9)
    fast = compiled(model)
    for number in range(6):
        for _ in range(3):
            assert_same(fast(x), model(x))
        assert len(compiles) == min(number + 1, 4)
        CHANGES[change](model)


@torch.no_grad()
def test_a_view_that_numpy_took_earlier_is_watched_and_freezing_looks_no_more():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    view, watched, frozen = model.weight.detach().numpy(), compiled(model), compiled(model, freeze=True)
    before = watched(x), watched(x), frozen(x)
    view *= 2
    assert_same([watched(x), frozen(x)], [model(x), before[0]])


@pytest.mark.parametrize("freeze", [False, True])
@torch.inference_mode()
def test_two_models_of_one_class_keep_their_own_weights(freeze):
    models, ids = [Decoder(), Decoder()], torch.randint(11, (2, 5))
    pairs = [(compiled(model, freeze=freeze), model) for model in models]
    for fast, model in pairs * 3:
        assert_same(fast(ids), model(ids))


def test_mutations_views_and_strides_are_those_of_eager_mode():
    def function(x, y):
        y[1:3].mul_(2)
        z = x.sin()
        return z, z[1].transpose(0, 2), y[::2], z.sum(1) > 0

    x, y = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.randn(6, 5).T
    own = y.clone()
    ours, theirs = compiled(function)(x, own), function(x, y)
    for z, _, rows, _ in ours, theirs:
        z += 1
        rows += 1
    assert_same([ours, own], [theirs, y])
    assert [each.stride() for each in ours] == [each.stride() for each in theirs]


def test_dropout_follows_the_generator_and_its_gradient_has_its_mask(each_engine):
    fast, x = compiled(nn.Dropout(0.25), each_engine), torch.ones(4000, requires_grad=True)
    first, second = fast(x), fast(x)
    torch.manual_seed(0)
    assert torch.equal(fast(x), first)
    assert not torch.equal(first, second)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    first.sum().backward()
    assert_same(x.grad, first)


def test_autocast():
    model, ids = Decoder(), torch.randint(11, (2, 5))
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(compiled(model)(ids), model(ids), 3e-2)


def lacking(x):
    y = x.exp()
    return torch.lgamma(y[1:].T).sin() + torch.lgamma(y).sum()


def test_an_operator_that_is_lacking_runs_in_pytorch_with_one_warning():
    fast, x = compiled(lacking, fallback=True), torch.randn(3, 4, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = fast(x), *torch.autograd.grad(fast(x).sum(), x)
    assert_same(ours, (lacking(x), *torch.autograd.grad(lacking(x).sum(), x)))
    named = [str(x.message).split()[0] for x in caught if "runs in PyTorch" in str(x.message)]
    assert named == ["aten.lgamma.default", "aten.digamma.default"]


def test_refusals():
    with pytest.raises(cldnn.Error, match=r"aten\.lgamma.*fallback=False"):
        compiled(lacking)(torch.ones(3, 4))
    with pytest.raises(cldnn.Error, match="index 11 is out of range"):
        compiled(Decoder())(torch.full((1, 3), 11))
    with pytest.raises(RuntimeError, match="precison"):
        compiled(lambda x: x + 1, precison="f16")(torch.ones(1))


def test_arithmetic_on_floats_that_change_needs_no_fallback():
    def scale(x, a, b):
        return x * (a / b) + x.square() / (a * a + 1 / b) + torch.true_divide(x.long(), 2)

    fast, x = compiled(scale, dynamic=True), torch.randn(5) * 4
    for a, b in (1.5, 4.0), (-2.25, 0.5):
        assert_same(fast(x, a, b), scale(x, a, b))


def test_sizes_that_the_data_decides_are_left_to_pytorch():
    def function(x):
        return (x * 2)[x.sin() > 0].sum() + x.max()

    x = torch.randn(9)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), pytest.warns(match="PyTorch"):
        assert_same(compiled(function, fallback=True)(x), function(x))


def scattered(x):
    y = x.clone()
    y[:, torch.tensor([2, 0]), :, torch.tensor([[1], [3]])] = x[0, 0, :, 0]
    return y


OPERATORS = {
    "integers": lambda x: ((x * 9).long() // -4, (x * 9).int() % 5, ~(x > 0), (x * 99).to(torch.int8) * 3),
    "empty": lambda x: torch.cat([x[:0] * 2, x]).sum(1) + x[:, :0].sum(1),
    "indices": lambda x: (scattered(x), x[:, [0, 2], [1, -1]], x.gather(1, x.argmax(1, keepdim=True))),
    "statistics": lambda x: (x.var(2), x.norm(dim=(1, 3)), x.logsumexp(1), x.topk(2).values, x.cumsum(1)),
    "pooling": lambda x: (functional.avg_pool2d(x, 3, 2, 1), functional.adaptive_avg_pool2d(x, (3, 2))),
    "resampling": lambda x: functional.interpolate(
        functional.pad(x, (1, 2, 0, 1), "reflect"), (7, 9), mode="bilinear"
    ),
    "transposed": lambda x: functional.conv_transpose2d(x, x.transpose(0, 1), stride=2, output_padding=1),
    "norms": lambda x: (functional.group_norm(x, 3).sin(), functional.instance_norm(x).sin()),
    "loss": lambda x: functional.cross_entropy(x, x.detach().argmin(1), ignore_index=1, label_smoothing=0.1),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_and_their_gradients(name):
    x = torch.randn(2, 3, 4, 5, requires_grad=True)
    results = [tree_leaves(function(x)) for function in (compiled(OPERATORS[name]), OPERATORS[name])]
    for own in results if name != "integers" else ():
        own += torch.autograd.grad(sum(each.sin().sum() for each in own), x)
    assert_same(*results)
    assert np.all([each.numel() for each in results[0]])
