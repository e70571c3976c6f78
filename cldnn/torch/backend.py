"""`torch.compile(model, backend="cldnn")`."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

from cldnn.engine import engine_of
from cldnn.options import options_from
from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Format
from cldnn.torch.context import rule_for
from cldnn.torch.graphs import CompiledGraph
from cldnn.torch.importer import example_of
from cldnn.torch.segments import Target
from cldnn.torch.tensors import DTYPES
from cldnn.torch.weights import FrozenWeights

_ALSO_DECOMPOSED = "addmv bucketize dist max_unpool2d max_unpool3d narrow_copy native_group_norm_backward"
"""Beside those that PyTorch reduces to its core operators anyway."""


def compile_graph(
    module: Any, examples: Sequence[object], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """The options are `device`, `fallback`, `freeze`, and those of `BuildOptions`."""
    if mode not in (None, "default"):
        raise Error(f"the mode {mode!r} belongs to PyTorch's own back end; leave it out")
    compiler = _Compiler(**(options or {}))
    return aot_autograd(
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        inference_compiler=compiler.inference,
        partition_fn=compiler.partition,
        decompositions=_decompositions(),
    )(module, examples)


class _Compiler:
    """For the forward and the backward graph of one traced function."""

    def __init__(
        self, device: Any = None, fallback: bool = True, freeze: bool = False, **others: Any
    ) -> None:
        self._falls_back, self._is_watched = flag(fallback, "fallback"), not flag(freeze, "freeze")
        self._target = Target(engine_of(device)._backend, options_from(others), {})
        self._saved = range(0)
        self._reported: set[str] = set()

    def inference(self, module: Any, examples: Sequence[object]) -> CompiledGraph:
        return self._compiled(module, _steady_arguments(module, is_training=False), ())

    def forward(self, module: Any, examples: Sequence[object]) -> CompiledGraph:
        return self._compiled(module, _steady_arguments(module, is_training=True), self._saved)

    def backward(self, module: Any, examples: Sequence[object]) -> CompiledGraph:
        return self._compiled(module, (), ())

    def partition(self, joint: Any, inputs: Any, *, num_fwd_outputs: int, **others: Any) -> Any:
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **others
        )
        outputs = forward.graph.output_node().args[0]
        self._saved = range(num_fwd_outputs, len(outputs))
        if forward.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default):
            # The kernels of both passes want images with their features last.
            computed = (x for x in outputs[num_fwd_outputs:] if x.op == "call_function")
            images = (x for x in computed if getattr(example_of(x), "ndim", 0) == 4)
            self._target.formats.update((x.name, Format.byxf) for x in images)
        return forward, backward

    def _compiled(self, module: Any, steady: Sequence[int], saved: Sequence[int]) -> CompiledGraph:
        return CompiledGraph(
            module, self._target, FrozenWeights(steady, self._is_watched), saved, self._report
        )

    def _report(self, refusals: Mapping[str, str]) -> None:
        if refusals and not self._falls_back:
            listed = "; ".join(f"{name}: {reason}" for name, reason in refusals.items())
            raise Error(f"{listed}. Leave out fallback=False, and PyTorch will run what cldnn cannot")
        for name in sorted(refusals.keys() - self._reported):
            self._reported.add(name)
            warnings.warn(f"{name} runs in PyTorch: {refusals[name]}", stacklevel=2)


def _steady_arguments(module: Any, is_training: bool) -> list[int]:
    """The parameters and buffers that neither the graph nor, by the look of it, an optimiser changes."""
    traced, placeholders = TracingContext.get().fw_metadata, module.graph.find_nodes(op="placeholder")
    if len(traced.input_info) != len(placeholders):
        return []
    return [
        at
        for at in traced.static_input_indices
        if not (traced.input_info[at].mutates_data or (is_training and traced.input_info[at].requires_grad))
        and getattr(example := example_of(placeholders[at]), "dtype", None) in DTYPES
        and (example.layout, example.device.type) == (torch.strided, "cpu")
        and not any(isinstance(size, torch.SymInt) for size in example.shape)
    ]


@cache
def _decompositions() -> dict[Any, Any]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    return {
        op: function for op, function in {**core_aten_decompositions(), **more}.items() if not rule_for(op)
    }
