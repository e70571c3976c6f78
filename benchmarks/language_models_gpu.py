"""Times a token of a 1.1B Llama with seeded weights, beside compiled PyTorch under a CUDA graph."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
import transformers

import cldnn
import harness
import turns
from cldnn import llm
from cldnn.runtime.measurement import copying_speeds
from token_bytes import bytes_per_token

POSITION, TOKENS, CONTEXT = 512, 32, 1024
TINY_LLAMA = {"hidden_size": 2048, "intermediate_size": 5632, "num_key_value_heads": 4, "eos_token_id": None}
PEER = "PyTorch, f16"

Timer = Callable[[], float]
"""Gives the mean seconds of the `TOKENS` tokens that follow the prompt."""


def our_timer(model: llm.Model, ids: list[int]) -> Timer:
    def seconds() -> float:
        first, *_, last = [time.perf_counter() for _ in model.generate(ids, 1 + TOKENS)]
        return (last - first) / TOKENS

    return seconds


def peer_timer(model: transformers.PreTrainedModel, ids: list[int]) -> Timer:
    """Its token never leaves the device."""
    cache, token = (
        transformers.StaticCache(model.config, CONTEXT),
        torch.zeros((1, 1), device=model.device).long(),
    )

    def step(tokens: torch.Tensor) -> torch.Tensor:
        return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)

    @torch.no_grad()
    def seconds() -> float:
        cache.reset()
        token.copy_(step(torch.tensor([ids], device=model.device))).item()
        start = time.perf_counter()
        for _ in range(TOKENS):
            token.copy_(compiled(token))
        token.item()
        return (time.perf_counter() - start) / TOKENS

    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu", help="with cpu, PyTorch runs there too")
    parser.add_argument("--layers", type=harness.positive_integer, default=22)
    parser.add_argument("--rounds", type=harness.positive_integer, default=5, help="turns for each contender")
    arguments = parser.parse_args()
    engine = cldnn.Engine(arguments.device)
    harness.print_hardware(engine)
    torch.manual_seed(0)
    with torch.device("cpu" if engine._backend.description.is_cpu else "cuda"), torch.no_grad():
        config = transformers.LlamaConfig(num_hidden_layers=arguments.layers, **TINY_LLAMA)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype="float16").eval()
        ids = torch.randint(config.vocab_size, (POSITION,)).tolist()
        expected = model.float()(torch.tensor([ids])).logits[0].cpu().numpy()
    with tempfile.TemporaryDirectory() as folder:
        model.half().save_pretrained(folder)
        timers, sizes = {PEER: peer_timer(model, ids)}, {PEER: bytes_per_token(Path(folder))}
        for name, weights, is_portable in (
            ("f16", None, False),
            ("Q4_0", "q4", False),
            ("Q4_0, portable", "q4", True),
        ):
            with harness.without_tensor_cores(engine) if is_portable else nullcontext():
                loaded = llm.load(folder, engine, weights, CONTEXT, precision="f16")
                if (
                    not weights
                    and harness.relative_error(loaded.logits(ids), expected) > harness.TOLERANCES["f16"]
                ):
                    sys.exit("error: the logits are too far from PyTorch's in f32")
                timers[name], sizes[name] = our_timer(loaded, ids), bytes_per_token(Path(folder), weights)
                timers[name]()
    timers[PEER]()
    with turns.alone():
        _, *rounds = [[timer() for timer in timers.values()] for _ in range(1 + arguments.rounds)]
        bandwidth, _ = copying_speeds(engine._backend, engine._backend.description)
    table = harness.new_table(
        f"A token at position {POSITION}", ["contender"], ["ms", "ratio", "share of a copy's rate"]
    )
    medians = dict(zip(timers, np.median(rounds, axis=0), strict=True))
    for name, seconds in medians.items():
        table.add_row(
            name,
            f"{1e3 * seconds:.3f}",
            f"{seconds / medians[PEER]:.2f}",
            f"{sizes[name] / seconds / bandwidth:.0%}",
        )
    harness.console.print(table)


if __name__ == "__main__":
    main()
