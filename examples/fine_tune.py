"""Fine-tunes an ONNX ResNet-18 on Fashion-MNIST, saves it, and checks the saved model with ONNX Runtime."""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file
from tqdm import trange

import cldnn
from fashion_mnist import CLASSES, SIZE, read_samples
from idx import IdxError

BATCH = 32
ZOOM = 2
TEST_IMAGES = 1024
PEAK_LEARNING_RATE = 3e-4


def pretrained_model() -> onnx.ModelProto:
    """ImageNet's weights, under a new last layer."""
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    torch.manual_seed(0)
    model.fc = torch.nn.Linear(model.fc.in_features, CLASSES)
    program = torch.onnx.export(
        model.eval(),
        (torch.zeros(BATCH, 3, SIZE * ZOOM, SIZE * ZOOM),),
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    return program.model_proto


def as_inputs(grey: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
    return {"image": ((grey - 0.45) / 0.225).repeat(3, 1).repeat(ZOOM, 2).repeat(ZOOM, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the folder of the IDX files")
    add("--device", help="gpu, cpu, or part of a device's name")
    add("--steps", type=int, default=300, help=f"batches of {BATCH} images")
    add("--output", type=Path, default="fine_tuned.onnx", help="where to save the model")
    arguments = parser.parse_args()
    if not arguments.output.parent.is_dir():
        parser.error(f"the folder of {arguments.output} does not exist")
    training, test = read_samples(arguments.data, "train"), read_samples(arguments.data, "t10k")

    topology = cldnn.from_onnx(pretrained_model(), trainable=True)
    trainer = cldnn.Trainer(
        cldnn.Engine(arguments.device), topology, cldnn.CrossEntropy("logits"), cldnn.Adam()
    )
    random = np.random.default_rng(0)
    for step in trange(arguments.steps, unit="step"):
        trainer.learning_rate = PEAK_LEARNING_RATE * np.interp(step / arguments.steps, [0, 0.1, 1], [0, 1, 0])
        chosen = random.integers(len(training.labels), size=BATCH)
        float(
            trainer.step(as_inputs(training.images[chosen]), training.labels[chosen])
        )  # Keeps the bar true.
    trainer.save_onnx(arguments.output)

    inputs = as_inputs(test.images[:TEST_IMAGES])
    ours = trainer.predict(inputs)["logits"]
    [theirs] = onnxruntime.InferenceSession(arguments.output).run(None, inputs)
    difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
    print(f"Test accuracy: {np.mean(ours.argmax(axis=1) == test.labels[:TEST_IMAGES]):.1%}")
    print(f"ONNX Runtime's logits for {arguments.output} differ by {difference:.1e} of the largest")
    if not difference <= 1e-4:
        sys.exit("error: ONNX Runtime disagrees")


if __name__ == "__main__":
    try:
        main()
    except (cldnn.Error, IdxError) as error:
        sys.exit(f"error: {error}")
