"""Compares the pretrained ResNet-50's logits on a photograph with PyTorch's, and fails if they disagree."""

import argparse
import sys
from pathlib import Path

import skimage.data
import torch
import transformers
from PIL import Image

import cldnn
import harness
from harness import Array

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import pretrained
from resnet import resnet


@torch.inference_mode()
def pytorch_logits(image: Array) -> Array:
    """Runs transformers' own model, which shares no code with the example's topology or renaming."""
    transformers.logging.disable_progress_bar()
    model = transformers.ResNetForImageClassification.from_pretrained(pretrained.REPOSITORY)
    return model(torch.from_numpy(image)).logits.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="gpu, cpu or part of a device's name (default: a GPU, else the CPU)")
    engine = cldnn.Engine(parser.parse_args().device)
    harness.print_hardware(engine)

    image = pretrained.load_preprocessing()(Image.fromarray(skimage.data.chelsea()))
    labels = pretrained.load_labels()
    topology = resnet(pretrained.load_weights())
    expected = pytorch_logits(image)

    title = f"{pretrained.REPOSITORY} on a photograph of a cat"
    table = harness.new_table(title, ["engine", "top label"], ["error", "limit"])
    table.add_row("PyTorch f32", labels[expected.argmax()])
    wrong = []
    for precision, tolerance in harness.TOLERANCES.items():
        network = cldnn.Network(cldnn.Program(engine, topology, cldnn.BuildOptions(precision=precision)))
        logits = network.run({"image": image})["logits"]
        error = harness.relative_error(logits, expected)
        table.add_row(f"cldnn {precision}", labels[logits.argmax()], f"{error:.1e}", f"{tolerance:.0e}")
        if not (error <= tolerance and logits.argmax() == expected.argmax()):
            wrong.append(precision)
    harness.console.print(table)

    if wrong:
        sys.exit(f"error: cldnn disagrees with PyTorch in {' and '.join(wrong)}")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
