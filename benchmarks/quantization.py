"""Quantises ResNet-50, and compares its logits, its weights' memory and its time with those in f32."""

import argparse
import sys
from pathlib import Path

import numpy as np

import cldnn
import harness
from harness import Array, console
from inference import from_host, on_device
from models import random_images, random_model

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from resnet import Weights, resnet

# The photographs that scikit-image ships.
CALIBRATION = ("astronaut", "coffee", "camera", "brick", "coins", "hubble_deep_field", "text", "grass")
UNSEEN = ("chelsea", "rocket", "immunohistochemistry", "retina", "gravel", "moon", "page", "clock")

LEAST_CORRELATION = 0.95
MOST_MEMORY = 0.3


def pretrained_case() -> tuple[Weights, Array, Array]:
    """The weights, the images to calibrate on, and those to test on."""
    import skimage.data
    from PIL import Image

    import pretrained

    preprocess = pretrained.load_preprocessing()

    def load(names: tuple[str, ...]) -> Array:
        images = (Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in names)
        return np.concatenate([preprocess(image) for image in images])

    return pretrained.load_weights(), load(CALIBRATION), load(UNSEEN)


def random_case() -> tuple[Weights, Array, Array]:
    weights = {name: tensor.numpy() for name, tensor in random_model("resnet50").state_dict().items()}
    return weights, random_images(8, seed=2), random_images(8, seed=3)


def batches_of(images: Array, size: int) -> list[Array]:
    """The last is filled up with the first images."""
    return [images.take(range(at, at + size), axis=0, mode="wrap") for at in range(0, len(images), size)]


def logits_of(network: cldnn.Network, images: Array, size: int) -> Array:
    runs = [network.run({"image": batch})["logits"] for batch in batches_of(images, size)]
    return np.concatenate(runs)[: len(images)]


def weight_bytes(network: cldnn.Network) -> int:
    return network.program.device_bytes - network.program.activation_bytes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=["cpu", "gpu"], default="cpu", help="where everything runs")
    add("--batch", type=harness.positive_integer, default=1, metavar="N", help="the batch size")
    add("--rounds", type=harness.positive_integer, default=7, metavar="N", help="turns for each contender")
    add("--random-weights", action="store_true", help="seeded weights and images, which need no download")
    add("--profile", action="store_true", help="also print the 8-bit network's time for each node")
    arguments = parser.parse_args()
    engine, size = cldnn.Engine(arguments.device), arguments.batch
    harness.print_hardware(engine)

    weights, calibration, unseen = random_case() if arguments.random_weights else pretrained_case()
    floats = resnet(weights, size)
    quantized = cldnn.quantize(floats, [{"image": batch} for batch in batches_of(calibration, size)], engine)
    networks = {"8 bits": cldnn.compile(quantized, engine), "f32": cldnn.compile(floats, engine)}

    actual, expected = (logits_of(network, unseen, size) for network in networks.values())
    correlations = [np.corrcoef(pair)[0, 1] for pair in zip(actual, expected, strict=True)]
    memory = weight_bytes(networks["8 bits"]) / weight_bytes(networks["f32"])
    console.print(f"Correlation with f32: mean {np.mean(correlations):.4f}, least {min(correlations):.4f}")
    console.print(f"Same top label: {(actual.argmax(1) == expected.argmax(1)).sum()} of {len(unseen)}")
    console.print(f"Weights: {weight_bytes(networks['8 bits']) / 1e6:.1f} MB, {memory:.3f} of f32's")

    inputs = {"image": batches_of(unseen, size)[0]}
    contenders = [
        from_host(name, network, inputs)
        if arguments.device == "cpu"
        else on_device(name, engine, network, inputs)
        for name, network in networks.items()
    ]
    results = harness.race(contenders, contenders[1].output(), arguments.rounds)
    harness.print_results(f"resnet50, batch {size}", results, tolerance=np.inf)
    if arguments.profile:
        network = cldnn.compile(quantized, engine, profiling=True)
        harness.print_profile(network.program, lambda: network.run(inputs), network.timings)

    if not (np.mean(correlations) >= LEAST_CORRELATION and memory <= MOST_MEMORY):
        sys.exit(f"error: the correlation is below {LEAST_CORRELATION}, or the memory above {MOST_MEMORY}")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
