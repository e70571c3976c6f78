"""Times `torch.compile(backend="cldnn")` beside eager PyTorch on the CPU, and the same model through ONNX."""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import cldnn
import harness
from harness import Contender
from models import random_images, random_model


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x).last_hidden_state


def inference(name: str, batch: int, engine: cldnn.Engine, folder: str) -> list[Contender]:
    model = Encoder().eval() if name == "bert" else random_model(name)
    x = torch.randint(1000, 30000, (batch, 128)) if name == "bert" else torch.from_numpy(random_images(batch))
    # Exporting shares a model's weights with NumPy for good, and such weights are hashed in every call.
    path = Path(folder, "model.onnx")
    torch.onnx.export(copy.deepcopy(model), (x,), path, input_names=["x"], verbose=False)
    network, fast = (
        cldnn.compile(path, engine),
        torch.compile(model, backend="cldnn", options={"device": engine}),
    )
    runs = {
        "torch.compile on cldnn": torch.no_grad()(lambda: fast(x).numpy()),
        "cldnn through ONNX": lambda: next(iter(network.run({"x": x}).values())),
        "PyTorch eager": torch.no_grad()(lambda: model(x).numpy()),
    }
    return [Contender(label, run, run) for label, run in runs.items()]


def training(name: str, batch: int, engine: cldnn.Engine) -> list[Contender]:
    model, labels = random_model(name).train().requires_grad_(), torch.randint(1000, (batch,))
    images = torch.from_numpy(random_images(batch))

    def contender(label: str, own: torch.nn.Module) -> Contender:
        optimizer = torch.optim.SGD(own.parameters(), 0.01, momentum=0.9)

        def step() -> float:
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(own(images), labels)).backward()
            optimizer.step()
            return loss.item()

        return Contender(label, step, lambda: np.array([step(), step()]))

    fast = torch.compile(copy.deepcopy(model), backend="cldnn", options={"device": engine})
    last = copy.deepcopy(model).to(memory_format=torch.channels_last)
    named = {"torch.compile on cldnn": fast, "PyTorch eager, channels last": last}
    named |= {"PyTorch eager": copy.deepcopy(model), "oracle": model}
    return [contender(*pair) for pair in named.items()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", help="where cldnn runs")
    add("--model", choices=["resnet18", "resnet50", "bert"], default="resnet50", help="with seeded weights")
    add("--batch", type=harness.positive_integer, default=1, metavar="N", help="the batch size")
    add("--train", action="store_true", help="time a ResNet's training step instead")
    add("--rounds", type=harness.positive_integer, default=5, metavar="N", help="turns for each contender")
    arguments = parser.parse_args()
    engine, tolerance = cldnn.Engine(arguments.device), harness.TOLERANCES["f32"]
    harness.print_hardware(engine)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if arguments.train:
            *contenders, oracle = training(arguments.model, arguments.batch, engine)
        else:
            *contenders, oracle = inference(arguments.model, arguments.batch, engine, folder)
            contenders += [oracle] * engine._backend.description.is_cpu
        results = harness.race(contenders, oracle.output(), arguments.rounds)
    harness.print_results(f"{arguments.model}, batch {arguments.batch}", results, tolerance)
    if not results[0].agrees(tolerance):
        sys.exit("error: the results differ from eager mode's")


if __name__ == "__main__":
    main()
