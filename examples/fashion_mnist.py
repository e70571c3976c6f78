"""Trains a convolutional network on Fashion-MNIST, and plots its loss and accuracy.

Under `mpiexec -n N`, the ranks share each batch.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import cldnn
from cldnn import primitives as p
from idx import IdxError, read_idx

try:
    from mpi4py.MPI import COMM_WORLD
except ModuleNotFoundError:
    COMM_WORLD = None

RANK, RANKS = (0, 1) if COMM_WORLD is None else (COMM_WORLD.rank, COMM_WORLD.size)
BATCH = 128
SIZE = 28
CLASSES = 10
PEAK_LEARNING_RATE = 3e-3
STEPS_BETWEEN_READINGS = 25


class Samples(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[np.uint8]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="the folder of the four IDX files",
    )
    add("--device", help="gpu, cpu, or part of a device's name")
    add("--epochs", type=int, default=3, help="passes over the training set")
    add("--plot", type=Path, default="fashion_mnist.png", help="where to save the plot")
    add("--checkpoint", type=Path, help="where to save the trainer after each epoch")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be 1 or more")
    for path in (arguments.plot, arguments.checkpoint):
        if path and not path.parent.is_dir():
            parser.error(f"the folder of {path} does not exist")
    return arguments


def read_samples(folder: Path, part: str) -> Samples:
    images = read_idx(folder, f"{part}-images-idx3-ubyte", rank=3)
    labels = read_idx(folder, f"{part}-labels-idx1-ubyte", rank=1)
    if images.shape != (len(labels), SIZE, SIZE) or not len(labels):
        raise IdxError(
            f"{folder} has {len(labels)} labels for {part} images {images.shape}; download both again"
        )
    return Samples(images[:, None].astype(np.float32) / 255, labels)


def convolutional_network(random: np.random.Generator) -> cldnn.Topology:
    topology = cldnn.Topology(p.InputLayout("image", cldnn.Layout("f32", "bfyx", (BATCH, 1, SIZE, SIZE))))

    def variable(id: str, array: NDArray[np.float64]) -> str:
        topology.add(p.MutableData(id, array))
        return id

    def weights(id: str, *shape: int) -> str:
        return variable(id, random.normal(0, math.sqrt(1 / math.prod(shape[1:])), shape))

    def block(name: str, input: str, features: int, filters: int) -> str:
        starts = {"mean": 0.0, "variance": 1.0, "scale": 1.0, "shift": 0.0}
        vectors = [variable(f"{name}.{role}", np.full(filters, start)) for role, start in starts.items()]
        topology.add(
            p.Convolution(
                f"{name}.conv", input, weights(f"{name}.weights", filters, features, 3, 3), padding=1
            ),
            p.BatchNorm(f"{name}.norm", f"{name}.conv", *vectors, training=True),
            p.Activation(f"{name}.relu", f"{name}.norm", "relu"),
            p.Pooling(name, f"{name}.relu", "max", size=2),
        )
        return name

    features = block("block2", block("block1", "image", 1, 32), 32, 64)
    topology.add(
        p.FullyConnected(
            "hidden", features, weights("w1", 128, 64 * (SIZE // 4) ** 2), variable("b1", np.zeros(128))
        ),
        p.Activation("relu", "hidden", "relu"),
        p.Dropout("dropout", "relu", rate=0.2),
        p.FullyConnected("logits", "dropout", weights("w2", CLASSES, 128), variable("b2", np.zeros(CLASSES))),
    )
    return topology


def batches(indices: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return np.split(indices, range(BATCH, len(indices), BATCH))


def train_epoch(trainer: cldnn.Trainer, samples: Samples, epoch: int, epochs: int) -> list[float]:
    """Returns each step's loss. The learning rate rises, then falls to zero at the end of the last epoch."""
    losses = []
    steps = batches(np.random.default_rng(epoch).permutation(len(samples.labels)))
    progress = tqdm(steps, desc=f"epoch {epoch + 1}/{epochs}", unit="step", disable=RANK > 0)
    for step, batch in enumerate(progress):
        chosen = batch[RANK::RANKS]
        done = (epoch + (step + 0.5) / len(steps)) / epochs
        trainer.learning_rate = PEAK_LEARNING_RATE * np.interp(done, [0, 0.15, 1], [0, 1, 0])
        losses.append(trainer.step({"image": samples.images[chosen]}, samples.labels[chosen]))
        if step % STEPS_BETWEEN_READINGS == 0:  # Reading a loss waits for the device.
            progress.set_postfix(loss=float(losses[-1]))
    return [float(loss) for loss in losses]


def accuracy(trainer: cldnn.Trainer, samples: Samples) -> float:
    parts = batches(np.arange(len(samples.labels)))
    logits = np.concatenate([trainer.predict({"image": samples.images[part]})["logits"] for part in parts])
    return float(np.mean(logits.argmax(axis=1) == samples.labels))


def save_plot(path: Path, losses: list[float], accuracies: list[float]) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(np.linspace(0, len(accuracies), len(losses)), losses, linewidth=0.6)
    left.set(title="Training loss", xlabel="epoch", ylim=(0, None))
    right.plot(range(1, len(accuracies) + 1), np.multiply(accuracies, 100), marker="o")
    right.set(title="Test accuracy", xlabel="epoch", ylabel="%")
    figure.savefig(path)


def main() -> None:
    arguments = parse_arguments()
    training, test = read_samples(arguments.data, "train"), read_samples(arguments.data, "t10k")
    engine = cldnn.Engine(arguments.device)
    topology = convolutional_network(np.random.default_rng(0))
    trainer = cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), cldnn.AdamW(), comm=COMM_WORLD)
    print(f"Training on {engine.name}")

    losses, accuracies = [], []
    for epoch in range(arguments.epochs):
        losses += train_epoch(trainer, training, epoch, arguments.epochs)
        if RANK == 0:
            accuracies.append(accuracy(trainer, test))
            print(f"test accuracy {accuracies[-1]:.2%}")
        if arguments.checkpoint:
            trainer.save(arguments.checkpoint)
    if RANK == 0:
        save_plot(arguments.plot, losses, accuracies)
        print(f"Saved the plot as {arguments.plot}")


if __name__ == "__main__":
    try:
        main()
    except (cldnn.Error, IdxError) as error:
        if RANKS > 1:
            raise  # That ends the other ranks too.
        sys.exit(f"error: {error}")
