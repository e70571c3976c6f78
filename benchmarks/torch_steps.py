"""A training step in PyTorch: eager or compiled, and on a GPU with or without a CUDA graph."""

import copy
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import torch

import gpu_peers

Optimizer = Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]
Batch = Sequence[torch.Tensor]
"""The model's inputs, and then the labels."""


class TorchTrainer:
    """Trains its own copy of the model, by cross entropy over the last axis."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: Optimizer,
        device: str,
        precision: str = "f32",
        memory_format: torch.memory_format = torch.contiguous_format,
        compiled: bool = False,
    ) -> None:
        self.device, self.memory_format = device, memory_format
        own = copy.deepcopy(model).to(device, memory_format=memory_format).train().requires_grad_()
        self.forward = torch.compile(own) if compiled else own
        self.optimizer = optimizer(own.parameters())
        dtype = torch.float16 if precision == "f16" else torch.bfloat16
        self.autocast = torch.autocast(device, dtype, enabled=precision in ("f16", "bf16"))
        self.scaler = torch.amp.GradScaler(device, init_scale=2**12, enabled=precision == "f16")

    def placed(self, batch: Batch) -> Batch:
        return [gpu_peers.in_format(x.to(self.device), self.memory_format) for x in batch]

    def step(self, batch: Batch) -> float:
        return self._loss_after_step(self.placed(batch)).item()

    def graphed(self, example: Batch) -> Callable[[Batch], float]:
        """Records a whole step as one CUDA graph. That takes a few steps on the example first."""
        held = self.placed(example)
        replay = gpu_peers.graphed(lambda: self._loss_after_step(held))

        def step(batch: Batch) -> float:
            for target, source in zip(held, batch, strict=True):
                target.copy_(source.to(self.device))
            return replay().item()

        return step

    def _loss_after_step(self, batch: Batch) -> torch.Tensor:
        *inputs, labels = batch
        self.optimizer.zero_grad()
        with self.autocast:
            loss = torch.nn.functional.cross_entropy(self.forward(*inputs).flatten(0, -2), labels.flatten())
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()


def peak_bytes(new_trainer: Callable[[], TorchTrainer], batch: Batch, device: str) -> int:
    """The most that PyTorch's tensors take at once in a step, by its own allocator's record."""
    if device == "cuda":
        before, trainer = torch.cuda.memory_allocated(), new_trainer()
        # The first step tries each cuDNN algorithm, with workspaces that later steps do not need.
        trainer.step(batch)
        torch.cuda.reset_peak_memory_stats()
        trainer.step(batch)
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        trainer, batch = new_trainer(), [x.clone() for x in batch]
        trainer.step(batch)
        trainer.step(batch)
    changes = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))
