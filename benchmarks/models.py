"""Seeded random ResNets, as PyTorch modules and as topologies with the same weights."""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision

import cldnn
from harness import Array

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from resnet import resnet

MODELS = ("resnet50", "resnet18")
IMAGE_SIZE = 224


def random_images(batch: int, seed: int = 0) -> Array:
    """Noise with a contrast and colour for each image, so that logits differ across the batch."""
    random = np.random.default_rng(seed)
    contrast = random.uniform(0.5, 1.5, (batch, 3, 1, 1))
    colour = random.normal(0, 0.5, (batch, 3, 1, 1))
    return (random.normal(size=(batch, 3, IMAGE_SIZE, IMAGE_SIZE)) * contrast + colour).astype(np.float32)


@torch.no_grad()
def random_model(name: str) -> torch.nn.Module:
    """A model with the value ranges of a trained one.

    Fresh batch norms are identities: they would hide a wrong fold, and let activations grow with depth.
    """
    torch.manual_seed(0)
    model: torch.nn.Module = torchvision.models.get_model(name)
    ends_a_branch = ".bn3" if any(key.endswith(".bn3") for key, _ in model.named_modules()) else ".bn2"
    for key, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # Training leaves residual branches small beside their shortcuts.
            module.weight.uniform_(0.5, 1.5).mul_(0.25 if key.endswith(ends_a_branch) else 1)
            module.bias.normal_(0, 0.2)
            module.momentum = 1

    # One pass in training mode sets the running statistics to those of real activations.
    model.train()(torch.from_numpy(random_images(batch=4, seed=1)))
    return model.eval().requires_grad_(False)


def topology_of(model: torch.nn.Module, batch: int, training: bool = False) -> cldnn.Topology:
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    return resnet(weights, batch, IMAGE_SIZE, training)
