"""An `Output` as another run's input, and DLPack in both directions."""

import numpy as np
import pytest
import torch

import cldnn
from cldnn import primitives as p
from cldnn.runtime.executor import Executor
from cldnn.runtime.memory import DeviceTensor
from support import normal

SHAPE = 2, 3, 4, 5


def doubling(engine, shape=SHAPE, dtype="f32", format="bfyx", **options):
    x = p.InputLayout("x", cldnn.Layout(dtype, format, shape))
    return cldnn.compile(cldnn.Topology(x, p.Eltwise("y", ["x", "x"], "sum")), engine, **options)


def output_of(network, x):
    network.set_input_data("x", x)
    return network.execute()["y"]


def forbid_copies(patch):
    for owner, name in (Executor, "set_input"), (Executor, "read"), (DeviceTensor, "numpy"):
        patch.setattr(owner, name, lambda *_: pytest.fail("it went through the host"))


@pytest.mark.parametrize("shape", [SHAPE, ("b", 3, 4, 5)])
def test_a_network_takes_its_own_output(each_engine, rng, monkeypatch, shape):
    network, x = doubling(each_engine, shape), normal(rng, *SHAPE)
    output = output_of(network, x)
    with monkeypatch.context() as patch:
        forbid_copies(patch)
        for _ in range(4):
            output = output_of(network, output)
        assert (output.shape, output.dtype) == (SHAPE, np.float32)
    np.testing.assert_array_equal(network.run({"x": output})["y"], x * 64)
    np.testing.assert_array_equal(network.run({"x": x})["y"], x * 2)
    with pytest.raises(cldnn.Error, match="a later run has replaced"):
        network.run({"x": output})


@pytest.mark.parametrize(("dtype", "format"), [("f32", "bfyx"), ("f32", "byxf"), ("f16", "yxfb")])
def test_an_input_keeps_its_values_when_their_network_runs_again(each_engine, monkeypatch, dtype, format):
    first, second = doubling(each_engine), doubling(each_engine, dtype=dtype, format=format)
    x = np.arange(120).reshape(SHAPE)
    output = output_of(first, x)
    with monkeypatch.context() as patch:
        forbid_copies(patch)
        second.set_input_data("x", output)
    for _ in range(3):
        first.run({"x": x + 1})
        np.testing.assert_array_equal(second.execute()["y"], x * 4)


def test_what_the_device_cannot_take_goes_through_the_host_and_is_checked(engine):
    output = output_of(doubling(engine), np.full(SHAPE, 0.25))
    assert (doubling(cldnn.Engine("reference")).run({"x": output})["y"] == 1).all()
    with pytest.raises(cldnn.Error, match=r"i32 cannot hold the value 0\.5"):
        doubling(engine, dtype="i32").run({"x": output})
    with pytest.raises(cldnn.Error, match=r"'x'.*shape \(2, 3, 4, 5\)"):
        doubling(engine, (2, 3)).run({"x": output})


class OnlyDlpack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize(
    ("dtype", "theirs"), [("f32", torch.float32), ("bf16", torch.bfloat16), ("i64", torch.int64)]
)
def test_dlpack_in_and_out(dtype, theirs):
    x = torch.arange(120).reshape(5, 4, 3, 2).to(theirs).permute(3, 2, 1, 0)
    network = doubling(cldnn.Engine("reference"), dtype=dtype)
    for given in x, OnlyDlpack(x):
        found = torch.from_dlpack(output_of(network, given))
        assert found.dtype == theirs
        assert torch.equal(found, x * 2)
