"""Makes fewer launches of a run that would wait for the host, by chaining neighbours (`ptx_chain.py`)."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.plan import Launch
from cldnn.runtime.opencl.backend import Device
from cldnn.runtime.opencl.guards import DriverError
from cldnn.runtime.opencl.launching import Argument, BoundKernel
from cldnn.runtime.opencl.nvidia import ptx_chain
from cldnn.runtime.opencl.nvidia.ptx_chain import Code, Link

_MOST_LINKS = 16
"""The device waits while the host sets out a chain's arguments."""
_MOST_ARGUMENTS = 256
_MOST_ROUNDS = 2
"""Of a chain's groups, for one link. Another round would cost more than a launch."""
_LEAST_REGISTERS = 128


class Member(NamedTuple):
    launch: Launch
    buffers: Sequence[Argument]
    code: Code | None


class Chained:
    """Each of `kernels` does the steps in its entry of `spans`. `alone` has a kernel for each step."""

    def __init__(
        self,
        device: Device,
        steps: Sequence[tuple[Launch, Sequence[Argument]]],
        alone: Sequence[BoundKernel],
    ) -> None:
        @cache
        def code_of(source: str, group_size: int) -> Code | None:
            # A user's kernel may rely on what a chain changes, such as items that end before a barrier.
            is_ours = cl_kernels.read("include/builtins.h") in source
            return ptx_chain.code_of(device.binary(source), group_size) if is_ours else None

        def bound(span: range) -> BoundKernel:
            launch, buffers = joined(members[span.start : span.stop], device.description)
            return device.build_and_bind(launch, [*buffers, self._counters])

        members = [Member(it, buffers, code_of(it.source, it.group_size)) for it, buffers in steps]
        self._counters = device.queue(profiling=False).buffer_of(np.zeros(ptx_chain.COUNTER_BYTES, np.uint8))
        self.spans = list(spans_of(members, device.description))
        try:
            self.kernels = [bound(span) if len(span) > 1 else alone[span.start] for span in self.spans]
        except DriverError as cause:
            warnings.warn(f"the driver refused a chain, so kernels run one by one: {cause}", stacklevel=2)
            self.spans, self.kernels = [range(at, at + 1) for at in range(len(steps))], list(alone)


def spans_of(members: Sequence[Member], device: DeviceDescription) -> Iterator[range]:
    start = 0
    for stop in range(1, len(members) + 1):
        if stop == len(members) or not _can_chain(members[start : stop + 1], device):
            yield range(start, stop)
            start = stop


def joined(members: Sequence[Member], device: DeviceDescription) -> tuple[Launch, list[Argument]]:
    buffers = list(dict.fromkeys(buffer for member in members for buffer in member.buffers))
    links = [Link(code, it.groups, tuple(map(buffers.index, own))) for it, own, code in members if code]
    per_unit = _groups_per_unit(members, device)
    groups = min(sum(link.groups for link in links), device.compute_units * per_unit)
    group_size = max(member.launch.group_size for member in members)
    scalars = {position for position, buffer in enumerate(buffers) if isinstance(buffer, np.int32)}
    return Launch(ptx_chain.chain_of(links, groups, per_unit, scalars), (), groups, group_size), buffers


def _can_chain(members: Sequence[Member], device: DeviceDescription) -> bool:
    if len(members) > _MOST_LINKS or not all(member.code for member in members):
        return False
    at_once = device.compute_units * _groups_per_unit(members, device)
    return (
        sum(len(member.buffers) for member in members) <= _MOST_ARGUMENTS
        and max(member.launch.groups for member in members) <= _MOST_ROUNDS * at_once
    )


def _groups_per_unit(members: Sequence[Member], device: DeviceDescription) -> int:
    """Every link's groups take as much room as the largest link's."""
    group_size = max(member.launch.group_size for member in members)
    local_bytes = max(member.code.local_bytes for member in members if member.code)
    registers = max(_LEAST_REGISTERS, *(member.launch.registers for member in members))
    return device.resident_groups(group_size, registers, local_bytes)
