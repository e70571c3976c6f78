"""The examples, without their downloads."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

import cldnn
from photographs import SAMPLE, Preprocessing, UnreadableImageError, read_rgb
from resnet import resnet
from support import ROOT, assert_close, normal


def test_the_smallest_network_finds_the_left_edge(engine, capsys):
    edges = runpy.run_module("smallest")["edges"]
    assert_array_equal(edges[0, 0], np.outer([0, 1, 3, 4, 3, 1], [0, 1, 1, 0, 0, 0]))
    assert engine.name in capsys.readouterr().out


def narrow_resnet50_weights(rng, width=4):
    weights = {}

    def add(convolution, norm, filters, features, size, gain=1.0):
        spread = (2 / (features * size * size)) ** 0.5
        weights[f"{convolution}.weight"] = normal(rng, filters, features, size, size) * spread
        weights[f"{norm}.weight"] = gain * rng.uniform(0.5, 1.5, filters)
        weights[f"{norm}.running_var"] = rng.uniform(0.5, 1.5, filters)
        weights[f"{norm}.bias"], weights[f"{norm}.running_mean"] = normal(rng, 2, filters) / 10

    add("conv1", "bn1", width, 3, 7)
    features = width
    for stage, depth in enumerate((3, 4, 6, 3)):
        inner = width * 2**stage
        for index in range(depth):
            block = f"layer{stage + 1}.{index}"
            add(f"{block}.conv1", f"{block}.bn1", inner, features, 1)
            add(f"{block}.conv2", f"{block}.bn2", inner, inner, 3)
            # A small last gain keeps the sums of sixteen blocks near one, as training does.
            add(f"{block}.conv3", f"{block}.bn3", 4 * inner, inner, 1, gain=0.2)
            if index == 0:
                add(f"{block}.downsample.0", f"{block}.downsample.1", 4 * inner, features, 1)
            features = 4 * inner
    return weights | {"fc.weight": normal(rng, 10, features) / features**0.5, "fc.bias": normal(rng, 10)}


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 5e-3)])
@pytest.mark.cases(1)
def test_resnet50_matches_the_reference(engine, rng, precision, tolerance):
    topology = resnet(narrow_resnet50_weights(rng), size=64)
    assert sum(primitive.kind == "Convolution" for primitive in topology) == 53
    inputs = {"image": normal(rng, 1, 3, 64, 64)}
    network = cldnn.compile(topology, engine, precision=precision)
    logits = network.run(inputs)["logits"]
    assert logits.dtype == np.float32
    assert_close(logits, cldnn.compile(topology, "reference").run(inputs)["logits"], tolerance)
    assert_array_equal(network.run(inputs)["logits"], logits)
    assert len(network.program.nodes) <= 62


def plain(mode, colour):
    return Image.new(mode, (6, 4), colour)


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("colour.png", plain("RGB", (200, 100, 50)), (200, 100, 50)),
        ("grey.jpg", plain("L", 128), (128, 128, 128)),
        ("print.tiff", plain("CMYK", (0, 255, 255, 0)), (255, 0, 0)),
        ("palette.gif", plain("RGB", (0, 0, 255)).quantize(), (0, 0, 255)),
        ("transparent.png", plain("RGBA", (0, 0, 0, 0)), (255, 255, 255)),
        ("translucent grey.png", plain("LA", (0, 51)), (204, 204, 204)),
        ("bilevel.bmp", plain("1", 1), (255, 255, 255)),
        ("sixteen bits.png", plain("I;16", 100 * 257), (100, 100, 100)),
        ("floats.tiff", plain("F", 0.2), (51, 51, 51)),
        ("照片.PNG", plain("RGB", (1, 2, 3)), (1, 2, 3)),
    ],
)
def test_an_image_reads_as_a_viewer_shows_it(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert_array_equal(read_rgb(tmp_path / name), np.broadcast_to(colour, (4, 6, 3)))


def test_the_readmes_first_command_needs_no_file_of_the_users():
    readme = (ROOT / "README.md").read_text()
    assert "python examples/classify.py\n" in readme
    assert read_rgb(SAMPLE).size == (512, 600)


def test_a_phone_photograph_is_turned_upright(tmp_path, rng):
    upright = rng.integers(0, 256, (6, 4, 3), np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "phone.png", exif=exif)
    assert_array_equal(read_rgb(tmp_path / "phone.png"), upright)


@pytest.mark.parametrize("name", ["missing.jpg", "empty.jpg", "page.jpg", "truncated.jpg", "folder"])
def test_an_unreadable_file_is_named(tmp_path, rng, name):
    Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(tmp_path / "whole.jpg")
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1500])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "folder").mkdir()
    with pytest.raises(UnreadableImageError, match=f"cannot read .*{name}: ."):
        read_rgb(tmp_path / name)


PREPROCESSING = Preprocessing(28, 0.875, Image.Resampling.BICUBIC, (0.5, 0.4, 0.3), (0.2, 0.25, 0.5))


@pytest.mark.parametrize("size", [(1, 1), (28, 28), (641, 480), (1, 20000), (20000, 3)])
def test_any_size_of_image_becomes_a_normalised_square(size):
    batch = PREPROCESSING(Image.new("RGB", size, (255, 0, 51)))
    assert batch.dtype == np.float32
    assert_close(batch, np.broadcast_to(np.reshape([2.5, -1.6, -0.2], (3, 1, 1)), (1, 3, 28, 28)))


def test_preprocessing_keeps_the_centre(rng):
    pixels = rng.integers(0, 256, (32, 48, 3), np.uint8)
    expected = (pixels[2:30, 10:38] / 255 - PREPROCESSING.mean) / PREPROCESSING.std
    assert_close(PREPROCESSING(Image.fromarray(pixels)), expected.transpose(2, 0, 1)[np.newaxis])


def run_example(name, *arguments):
    """In a process of its own, since an example may register things for good."""
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_extension_competes_with_the_built_in_kernels():
    output = run_example("extension.py")
    assert "chained_fold, estimated" in output
    assert "fuses    'pooled' + 'y'" in output
    assert float(output.split()[-1]) < 1e-5


@pytest.mark.cases(0)
def test_the_tuning_example(tmp_path):
    output = run_example("tuning.py", "--output", tmp_path / "t.json", "--budget", "1")
    assert ("ms before" in output, output.endswith("(4, 64, 1, 1)\n")) == (True, True)
