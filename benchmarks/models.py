"""torchvision's models with seeded random weights, as PyTorch modules and as topologies."""

import logging
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import torchvision

import cldnn
from harness import Array

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from resnet import resnet

HAND_BUILT = ("resnet50", "resnet18")
MODELS = (
    *HAND_BUILT,
    "mobilenet_v2",
    "efficientnet_b0",
    "densenet121",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
    "vit_b_16",
)
IMAGE_SIZE = 224


def random_images(batch: int, seed: int = 0) -> Array:
    """Noise with a contrast and colour for each image, so that logits differ across the batch."""
    random = np.random.default_rng(seed)
    contrast = random.uniform(0.5, 1.5, (batch, 3, 1, 1))
    colour = random.normal(0, 0.5, (batch, 3, 1, 1))
    return (random.normal(size=(batch, 3, IMAGE_SIZE, IMAGE_SIZE)) * contrast + colour).astype(np.float32)


def random_model(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    return with_trained_ranges(torchvision.models.get_model(name), name in HAND_BUILT)


@torch.no_grad()
def with_trained_ranges(model: torch.nn.Module, is_resnet: bool = False) -> torch.nn.Module:
    """Fresh batch norms are identities: they would hide a wrong fold, and let activations grow with depth."""
    for key, parameter in model.named_parameters():
        if key.endswith(("layer_scale", "gamma", "gamma_1", "gamma_2")):
            parameter.uniform_(0.1, 0.5)
        elif parameter.std() == 0 and not is_resnet:
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    ends_a_branch = ".bn3" if any(key.endswith(".bn3") for key, _ in model.named_modules()) else ".bn2"
    for key, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            if is_resnet:
                # Training leaves residual branches small beside their shortcuts.
                module.weight.uniform_(0.5, 1.5).mul_(0.25 if key.endswith(ends_a_branch) else 1)
                module.bias.normal_(0, 0.2)

    # One pass in training mode sets the running statistics to those of real activations.
    # With few images, others would fall outside their range, and grow without bound in a deep model.
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        model.train()(torch.from_numpy(random_images(batch=4 if is_resnet else 32, seed=1)))
    return model.eval().requires_grad_(False)


def exported(model: torch.nn.Module, batch: int) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    images = torch.zeros(batch, 3, IMAGE_SIZE, IMAGE_SIZE)
    program = torch.onnx.export(
        model, (images,), input_names=["image"], output_names=["logits"], verbose=False
    )
    assert program is not None
    return program.model_proto


def topology_of(model: torch.nn.Module, batch: int, training: bool = False) -> cldnn.Topology:
    """From "image" to "logits". ResNets are built from primitives, and the others exported."""
    if not isinstance(model, torchvision.models.ResNet):
        return cldnn.from_onnx(exported(model, batch))
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    return resnet(weights, batch, IMAGE_SIZE, training)
