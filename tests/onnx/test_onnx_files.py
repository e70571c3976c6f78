"""Model files as they arrive, and models that cannot be run."""

import gzip

import numpy as np
import onnx
import pytest
from onnx import helper

import cldnn
from cldnn.onnx import backend
from support import refused
from support.onnx_models import model_of

X = {"x": np.ones(300)}


@pytest.fixture
def model():
    return model_of("(float[300] x) => (float[300] y) { y = Mul (x, w) }", w=np.arange(300, dtype=np.float32))


def test_one_error_lists_all_that_is_unsupported():
    model = model_of("""(float[2, 2] x, string[2] words, bool flag) => (float y) {
        first = ImageDecoder (x)
        second = ImageDecoder (x)
        other = local.Magic (x)
        flags = ai.onnx.ml.Binarizer (x)
        narrow = Cast <to = 19> (x)
        padded = Pad <mode = "mirror"> (x, x)
        y = If (flag) <
            then_branch = then () => (float a) { a = Relu <slope = 2.0> (x) },
            else_branch = else () => (float b) { b = Add (x) }
        >
    }""")
    with refused(
        "'ImageDecoder', in the nodes 'first', 'second'",
        "'local.Magic', in the nodes 'other'",
        "to='float8e5m2' of Cast, in the nodes 'narrow'",
        "mode='mirror' of Pad, in the nodes 'padded'",
        "'slope' of Relu, in the nodes 'a'",
        "an invalid Add",
        "string, in the tensors 'words'",
        "turn text into token ids",
        "8-bit and smaller floats",
        "'ai.onnx.ml.Binarizer'",
        "Classical machine learning",
    ):
        cldnn.from_onnx(model)
    assert not backend.is_compatible(model)


@pytest.mark.parametrize(
    ("opset", "nodes", "phrases"),
    [
        (6, "y = Add (x, x)", ["Add at opset 6"]),
        (999, "y = Relu (x)", ["Relu at opset 999"]),
        (11, "y = Gelu (x)", ["Gelu at opset 11"]),
        (13, "y = Squeeze <axes = [0]> (x)", ["'axes' of Squeeze"]),
        (21, "y = Add (x, nothing)", ["'nothing'"]),
        (21, "y = Add (x, a) a = Relu (y)", ["cycle"]),
        (21, "y = Transpose <perm = [1, 0]> (x)", ["node 'y'", "Transpose", "(3,)"]),
        (21, "y = DepthToSpace <blocksize = 2> (x)", ["node 'y'", "DepthToSpace", "(3,)"]),
    ],
)
def test_a_faulty_node(opset, nodes, phrases):
    with refused(*phrases):
        cldnn.from_onnx(model_of(f"(float[3] x) => (float[3] y) {{ {nodes} }}", opset))


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda whole: b"", "truncated"),
        (
            lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "Git LFS pointer",
        ),
        (lambda whole: b"PK\x03\x04" + whole, "zip archive"),
        (lambda whole: b"<!DOCTYPE html>", "web page"),
        (lambda whole: b"\x93NUMPY\x01\x00", "not an ONNX model"),
        (gzip.compress, "gzip"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, model, damage, phrase):
    (tmp_path / "bad.onnx").write_bytes(damage(model.SerializeToString()))
    with refused("bad.onnx", phrase):
        cldnn.compile(tmp_path / "bad.onnx", "reference")


def test_a_model_cut_anywhere_is_refused(tmp_path):
    graph = model_of("(float[3] x) => (float[3] y) { y = Mul (x, w) }", w=np.float32([1, 2, 3])).graph
    whole = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()
    for length in range(len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with refused("cut.onnx", "truncated"):
            cldnn.from_onnx(tmp_path / "cut.onnx")


def test_paths(tmp_path, model):
    path = tmp_path / "模型 [v2].json"
    path.write_bytes(model.SerializeToString())
    assert cldnn.compile(str(path), "reference").run(X)["y"][-1] == 299
    for wrong in (tmp_path, tmp_path / "absent.onnx"):
        with refused(wrong.name, "check the path"):
            cldnn.from_onnx(wrong)


def test_the_callers_model_is_neither_changed_nor_kept(model):
    before = model.SerializeToString()
    topology = cldnn.from_onnx(model)
    assert model.SerializeToString() == before
    model.Clear()
    assert cldnn.compile(topology, "reference").run(X)["y"][-1] == 299


def test_external_data_comes_from_the_models_folder_only(tmp_path, model):
    folder = tmp_path / "model"
    folder.mkdir()
    path, data = folder / "model.onnx", folder / "weights.bin"
    onnx.save(model, path, save_as_external_data=True, location=data.name)
    assert cldnn.compile(path, "reference").run(X)["y"][-1] == 299

    bare = onnx.load(path, load_external_data=False)
    with refused("'w'", "give the model's path"):
        cldnn.from_onnx(bare)
    outside = data.rename(tmp_path / data.name)
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    (folder / "short").write_bytes(outside.read_bytes()[:100])
    for location in (data.name, f"../{data.name}", str(outside), "link", f"up/{data.name}", "short"):
        bare.graph.initializer[0].external_data[0].value = location
        path.write_bytes(bare.SerializeToString())
        with refused("model.onnx", "external data"):
            cldnn.from_onnx(path)


def test_the_backend_interface(model):
    prepared = backend.prepare(model, "reference")
    for inputs in (X, [X["x"]], X["x"]):
        assert prepared.run(inputs).y[-1] == 299
    with refused("2 arrays", "['x']"):
        prepared.run([1, 2])
    assert (backend.supports_device(None), backend.supports_device("no such device")) == (True, False)
