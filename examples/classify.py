"""Names what a photograph shows, with a pretrained ResNet-50. The first run downloads 100 MB of weights."""

import argparse
import sys
from pathlib import Path

import numpy as np

import cldnn
import pretrained
from cldnn import primitives as p
from photographs import SAMPLE, UnreadableImageError, read_rgb
from resnet import resnet


def classify(path: Path, device: str | None, precision: str) -> None:
    # A wrong path or device should fail before the download, not after it.
    image = read_rgb(path)
    engine = cldnn.Engine(device)

    try:
        weights = pretrained.load_weights()
        labels = pretrained.load_labels()
        preprocess = pretrained.load_preprocessing()
    except OSError as error:
        sys.exit(f"error: cannot fetch {pretrained.REPOSITORY}: {error}")

    topology = resnet(weights, size=preprocess.size)
    topology.add(p.Softmax("probabilities", "logits"))
    network = cldnn.Network(cldnn.Program(engine, topology, cldnn.BuildOptions(precision=precision)))
    probabilities = network.run({"image": preprocess(image)})["probabilities"][0]

    print(f"{path.name}, on {engine.name}:")
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:7.2%}  {labels[index]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "image",
        type=Path,
        nargs="?",
        default=SAMPLE,
        help="an image file: JPEG, PNG, WebP, TIFF, ... (default: a portrait of Grace Hopper in uniform)",
    )
    parser.add_argument("--device", help="gpu, cpu or part of a device's name (default: a GPU, else the CPU)")
    parser.add_argument("--precision", choices=["f32", "f16"], default="f32", help="default: %(default)s")
    arguments = parser.parse_args()
    try:
        classify(arguments.image, arguments.device, arguments.precision)
    except (UnreadableImageError, cldnn.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
