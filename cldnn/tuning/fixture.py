"""A test fixture for one problem: its tensors on the device, and the general kernel's results."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cldnn.compiler.packing import pack
from cldnn.kernel_selector.ir.elements import OVERFLOW_SLOT, Tensor
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import Backend, Buffer
from cldnn.runtime.executable import Scalar
from cldnn.runtime.executor import Executor
from cldnn.tuning.difference import difference
from cldnn.tuning.operands import Operand
from cldnn.tuning.timing import executor_of, seconds


class Fixture:
    """Checks variants against the general kernel's results, and builds executors to time them."""

    def __init__(self, backend: Backend, operands: tuple[Operand, ...], general: Plan) -> None:
        self._backend, self._queue = backend, backend.queue(profiling=False)
        self._written = [operand for operand in operands if operand.is_written]
        self._patterns = {operand.tensor.name: operand.pattern() for operand in operands}
        self._buffers = {operand.tensor.name: self._filled(operand.tensor) for operand in operands}
        self._expected = self._outcome(general)
        self.nbytes = sum(operand.tensor.nbytes for operand in (*operands, *self._written))

    def check(self, plan: Plan) -> None:
        """Raises an error if the plan's results are outside the tolerance."""
        for operand, actual, expected in zip(self._written, self._outcome(plan), self._expected, strict=True):
            error, largest = difference(self._backend, operand.tensor, actual, expected)
            if not operand.allows(error, largest):
                raise Error(f"it is wrong by {error:.2g}, where values reach {largest:.2g}")

    def executor(self, plan: Plan, outputs: dict[str, Buffer] | None = None) -> Executor:
        buffers: dict[str, Buffer | Scalar] = {
            **self._buffers,
            **(outputs or {}),
            OVERFLOW_SLOT.name: Scalar(0),
        }
        for name, (source, packings) in plan.packed.items():
            logical = None
            if source:
                values = np.resize(self._patterns[source.name], math.prod(source.shape))
                logical = as_strided(values, source.shape, [s * values.itemsize for s in source.strides])
            buffers[name] = self._queue.buffer_of(pack(packings, logical))
        for tensor in (tensor for launch in plan.launches for tensor in launch.tensors):
            if (name := tensor.view_of or tensor.name) not in buffers:
                buffers[name] = self._filled(tensor, np.full(1, 255, np.uint8))  # NaN.
        steps = ((launch, [buffers[t.view_of or t.name] for t in launch.tensors]) for launch in plan.launches)
        return executor_of(self._backend, steps)

    def _outcome(self, plan: Plan) -> list[Buffer]:
        """Runs the plan. Its outputs start as noise, which exposes any value that a kernel fails to write."""
        outputs = {operand.tensor.name: self._filled(operand.tensor) for operand in self._written}
        seconds(self.executor(plan, outputs))
        return list(outputs.values())

    def _filled(self, tensor: Tensor, pattern: Array | None = None) -> Buffer:
        buffer = self._queue.allocate(tensor.nbytes)
        self._queue.fill(buffer, self._patterns[tensor.name] if pattern is None else pattern)
        return buffer
