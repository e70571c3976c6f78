"""Compiles architectures of torchvision, timm and transformers with no fallback, beside eager mode.

The weights are seeded and random. Transformers have two layers, since further ones repeat those.
"""

import argparse
import copy
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import torchvision
import transformers
from torch.utils._pytree import tree_leaves

from harness import console

Inputs = dict[str, torch.Tensor]
TOLERANCE = 1e-4
BATCHES = 4, 3, 5


class Architecture(NamedTuple):
    model: Callable[[], torch.nn.Module]
    inputs: Callable[[int], Inputs]


def images(name: str, side: int) -> Callable[[int], Inputs]:
    return lambda batch: {name: torch.randn(batch, 3, side, side)}


def text(batch: int) -> Inputs:
    mask = torch.arange(24) < torch.randint(12, 24, (batch, 1))
    return {"input_ids": torch.randint(5, 1000, (batch, 24)), "attention_mask": mask.long()}


def two_texts(batch: int) -> Inputs:
    return text(batch) | {"decoder_input_ids": torch.randint(5, 1000, (batch, 9))}


def speech(batch: int) -> Inputs:
    ids = torch.randint(5, 1000, (batch, 9))
    return {"input_features": torch.randn(batch, 80, 200), "decoder_input_ids": ids}


def of_torchvision(name: str, side: int = 64) -> Architecture:
    return Architecture(lambda: torchvision.models.get_model(name, weights=None), images("x", side))


def of_timm(name: str, side: int = 64, **settings: Any) -> Architecture:
    return Architecture(lambda: timm.create_model(name, **settings), images("x", side))


def of_transformers(kind: str, inputs: Callable[[int], Inputs], **settings: Any) -> Architecture:
    def model() -> torch.nn.Module:
        config = transformers.AutoConfig.for_model(kind, **{"num_hidden_layers": 2, **settings})
        config.use_cache = False
        return transformers.AutoModel.from_config(config)

    return Architecture(model, inputs)


DECODER = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
DECODER |= {"vocab_size": 1000, "pad_token_id": 0}
PICTURE = images("pixel_values", 64)
ARCHITECTURES = {
    **{name: of_torchvision(name) for name in ("resnet18", "resnext50_32x4d", "alexnet", "vgg11")},
    **{name: of_torchvision(name) for name in ("mobilenet_v2", "mobilenet_v3_small", "squeezenet1_1")},
    **{name: of_torchvision(name) for name in ("shufflenet_v2_x0_5", "regnet_y_400mf", "convnext_tiny")},
    "efficientnet_b0": of_timm("efficientnet_b0"),
    "poolformer": of_timm("poolformer_s12"),
    "mixer": of_timm("mixer_s32_224", img_size=64),
    "deit": of_timm("deit_tiny_patch16_224", img_size=64, depth=2),
    "swin": of_timm("swin_tiny_patch4_window7_224", 56, img_size=56, depths=(2, 2), num_heads=(3, 6)),
    "vit": of_transformers("vit", PICTURE, image_size=64),
    "dinov2": of_transformers("dinov2", PICTURE, image_size=64, patch_size=16),
    **{name: of_transformers(name, text) for name in ("bert", "roberta", "distilbert", "electra", "mpnet")},
    "gpt2": of_transformers("gpt2", text),
    "opt": of_transformers("opt", text),
    **{name: of_transformers(name, text, **DECODER) for name in ("llama", "qwen3", "gemma2", "phi")},
    "t5": of_transformers("t5", two_texts, num_layers=2, num_decoder_layers=2),
    "bart": of_transformers("bart", two_texts, encoder_layers=2, decoder_layers=2),
    "whisper": of_transformers("whisper", speech, max_source_positions=100, decoder_layers=2),
    "wav2vec2": of_transformers("wav2vec2", lambda batch: {"input_values": torch.randn(batch, 4000)}),
}
TRAINED = "efficientnet_b0", "alexnet", "mixer", "deit", "vit", "bert", "gpt2", "llama", "t5", "whisper"


def seeded(architecture: Architecture) -> torch.nn.Module:
    """With layer scales that are not zero, and running statistics that fit the activations."""
    torch.manual_seed(0)
    model = architecture.model().eval()
    with torch.no_grad():
        for vector in (x for x in model.parameters() if x.squeeze().ndim == 1 or not x.any()):
            vector += torch.randn_like(vector) / 10
        for norm in (x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)):
            norm.train().momentum = 1
        model(**architecture.inputs(8))
    return model.eval()


def compiled(model: torch.nn.Module, device: str | None) -> torch.nn.Module:
    torch.compiler.reset()
    return torch.compile(model, backend="cldnn", options={"device": device, "fallback": False})


def error_of(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()


@torch.no_grad()
def inference_error(architecture: Architecture, device: str | None) -> float:
    model, inputs = seeded(architecture), architecture.inputs(2)
    return error_of(*(tree_leaves(each(**inputs))[0] for each in (compiled(model, device), model)))


def gradient_error(architecture: Architecture, device: str | None) -> float:
    """Of all gradients as one vector. Dropout is off, since the masks would differ; batch norm trains."""
    theirs = seeded(architecture)
    for norm in (x for x in theirs.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.train()
    models = compiled(copy.deepcopy(theirs), device), theirs
    optimizers = [torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9) for model in models]
    errors = []
    for batch in BATCHES:
        inputs, gradients = architecture.inputs(batch), []
        for model, optimizer in zip(models, optimizers, strict=True):
            optimizer.zero_grad()
            output = tree_leaves(model(**inputs))[0]
            (output - torch.arange(output.shape[-1]).sin()).square().mean().backward()
            # A compiled model gives zeros where an output is unused, and eager mode None.
            found = (torch.zeros_like(x) if x.grad is None else x.grad for x in model.parameters())
            gradients.append(torch.cat([x.flatten() for x in found]))
            optimizer.step()
        errors.append(error_of(*gradients))
    return max(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(ARCHITECTURES)}")
    parser.add_argument("--device", help="gpu, cpu, reference, or part of a device's name")
    parser.add_argument("--train", action="store_true", help="compare gradients over three steps instead")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    measure, failed = gradient_error if arguments.train else inference_error, []
    for name in arguments.names or (TRAINED if arguments.train else ARCHITECTURES):
        start = time.perf_counter()
        try:
            error = measure(ARCHITECTURES[name], arguments.device)
            console.print(f"{name}: {error:.1e}, in {time.perf_counter() - start:.0f} s")
        except Exception as cause:
            error = torch.inf
            console.print(f"{name}: {type(cause).__name__}: {str(cause)[:600]}", soft_wrap=True)
        failed += [name] * (not error <= TOLERANCE)
    if failed:
        sys.exit(f"error: further than {TOLERANCE:g} from eager mode: {', '.join(failed)}")


if __name__ == "__main__":
    main()
