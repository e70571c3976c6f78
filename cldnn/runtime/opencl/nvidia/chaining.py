"""Makes fewer launches of a run that would wait for the host, by chaining neighbours (`ptx_chain.py`)."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import floordiv
from typing import NamedTuple

import numpy as np

from cldnn.kernel_selector.device import UNIT_REGISTERS, DeviceDescription
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.backend import Argument, Backend, BoundKernel, Buffer, Chain, DriverError, Words, distinct
from cldnn.runtime.executable import Step
from cldnn.runtime.opencl.nvidia import ptx_chain
from cldnn.runtime.opencl.nvidia.ptx_chain import Code, Link

_MOST_LINKS = 16
"""The device waits while the host sets out a chain's arguments."""
_LEAST_REPEATED_LINKS = 8
_MOST_ARGUMENT_BYTES = 2048
_MOST_ROUNDS = 2
"""Of a chain's groups, for one link. Another round would cost more than a launch."""
_LEAST_REGISTERS = 128
_PREFETCHED_BYTES = 2**20, 12 * 2**20
"""Of one constant. Fewer gain nothing, and more push each other out of the cache."""


class Member(NamedTuple):
    step: Step[Kernel]
    buffers: Sequence[Argument]
    code: Code | None


def chains(
    backend: Backend,
    binary_of: Callable[[Kernel], bytes],
    steps: Sequence[Step[Kernel]],
    arguments: Sequence[Sequence[Argument]],
    items: Array | None,
) -> list[Chain]:
    """With `items`, the chains are chosen for the current sizes, and are right at any."""
    if items is None:
        items = np.array([step.groups * step.group_size for step in steps])
    steps = [
        replace(step, groups=count // step.group_size)
        for step, count in zip(steps, items.tolist(), strict=True)
    ]
    members, counters = members_of(binary_of, steps, arguments), new_counters(backend)
    spans = (span for span in spans_of(members, backend.description) if len(span) > 1)

    def chain_of(span: range) -> Chain:
        own = slice(span.start, span.stop)
        return Chain(
            span,
            bound_chain(backend, members[own], counters, items[own]),
            _most_groups(members[own], backend.description),
        )

    try:
        return [*map(chain_of, spans)]
    except DriverError as cause:
        warnings.warn(f"the driver refused a chain, so kernels run one by one: {cause}", stacklevel=2)
        return []


def members_of(
    binary_of: Callable[[Kernel], bytes],
    steps: Sequence[Step[Kernel]],
    arguments: Sequence[Sequence[Argument]],
) -> list[Member]:
    @cache
    def code_of(kernel: Kernel, group_size: int) -> Code | None:
        return ptx_chain.code_of(binary_of(kernel), group_size) if kernel.may_chain else None

    return [
        Member(it, own, code_of(it.kernel, it.group_size)) for it, own in zip(steps, arguments, strict=True)
    ]


def new_counters(backend: Backend) -> Buffer:
    return backend.queue(profiling=False).buffer_of(np.zeros(ptx_chain.COUNTER_BYTES, np.uint8))


def bound_chain(backend: Backend, members: Sequence[Member], counters: Buffer, items: Array) -> BoundKernel:
    """`items` holds the work items of each member."""
    step, buffers = joined(members, backend.description)
    tickets, own_items = Words(np.zeros(len(members) + 2, np.uint32)), np.zeros(1, np.uintp)
    group_sizes = [member.step.group_size for member in members]

    def count_tickets() -> None:
        groups, tickets.values[:] = ptx_chain.tickets_for(
            map(floordiv, items.tolist(), group_sizes), step.groups
        )
        own_items[0] = groups * step.group_size

    count_tickets()
    kernel = backend.bind(step, [*buffers, tickets, counters], own_items)
    kernel.on_resize = count_tickets
    return kernel


def spans_of(members: Sequence[Member], device: DeviceDescription) -> Iterator[range]:
    start = 0
    for stop in range(1, len(members) + 1):
        longer = members[start : stop + 1]
        if stop == len(members) or _begins_again(longer) or not _can_chain(longer, device):
            yield range(start, stop)
            start = stop


def joined(members: Sequence[Member], device: DeviceDescription) -> tuple[Step[Kernel], list[Argument]]:
    """The step has the most groups that the device holds at once."""
    buffers = distinct(member.buffers for member in members)
    links = [_link(member, member.code, buffers) for member in members if member.code]
    per_unit, group_size = (
        _groups_per_unit(members, device),
        max(member.step.group_size for member in members),
    )
    source = ptx_chain.chain_of(links, [*map(_value_bytes, buffers)], per_unit)
    kernel = Kernel(source, frozenset({Need.ptx_source}))
    return Step(members[-1].step.node, kernel, (), device.compute_units * per_unit, group_size), buffers


def _link(member: Member, code: Code, buffers: list[Argument]) -> Link:
    arguments, (least, most) = tuple(map(buffers.index, member.buffers)), _PREFETCHED_BYTES
    weights = {arguments[at]: min(nbytes, most) for at, nbytes in member.step.weights if nbytes >= least}
    return Link(code, arguments, member.step.waits, tuple(weights.items()))


def _begins_again(members: Sequence[Member]) -> bool:
    """Layers that repeat then share one chain, which is built once and stays in the instruction cache."""
    first, *_, last = members
    launched = sum(member.step.groups > 0 for member in members)
    return launched > _LEAST_REPEATED_LINKS and last.step.kernel == first.step.kernel


def _value_bytes(argument: Argument) -> int:
    """0 for a pointer."""
    return argument.values.nbytes if isinstance(argument, Words) else 4 * isinstance(argument, np.int32)


def _can_chain(members: Sequence[Member], device: DeviceDescription) -> bool:
    if sum(member.step.groups > 0 for member in members) > _MOST_LINKS or not all(
        member.code for member in members
    ):
        return False
    if max(member.step.group_size for member in members) * _registers(members) > UNIT_REGISTERS:
        return False
    nbytes = sum(
        max(8, _value_bytes(argument)) for argument in distinct(member.buffers for member in members)
    )
    fits = max(member.step.groups for member in members) <= _most_groups(members, device)
    return fits and nbytes + 4 * len(members) <= _MOST_ARGUMENT_BYTES


def _most_groups(members: Sequence[Member], device: DeviceDescription) -> int:
    return _MOST_ROUNDS * device.compute_units * _groups_per_unit(members, device)


def _groups_per_unit(members: Sequence[Member], device: DeviceDescription) -> int:
    """Every link's groups take as much room as the largest link's."""
    group_size = max(member.step.group_size for member in members)
    local_bytes = max(member.code.local_bytes for member in members if member.code)
    return device.resident_groups(group_size, _registers(members), local_bytes)


def _registers(members: Sequence[Member]) -> int:
    return max(_LEAST_REGISTERS, *(member.step.registers for member in members))
