"""Refuses what a device cannot hold, before anything is allocated."""

from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.kernel_selector.device import DeviceDescription, EngineType
from cldnn.kernel_selector.ir.problems import INDEX_LIMIT
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.sizes import typical
from cldnn.runtime.executable import Scalar, Sizes

_FIX = "use a smaller batch, f16, or a device with more memory"


def check_tensors(graph: Graph, device: DeviceDescription) -> None:
    for node in graph:
        if node.nbytes > device.max_allocation:
            raise node_error(node.id, _too_large(f"its tensor {node.layout.shape}", node.nbytes, device))
        if not (device.has_doubles or node.is_source) and graph.has_doubles(node):
            raise node_error(
                node.id,
                f"it computes in double (f64), which {device.name} lacks; use another device, or for an ONNX "
                "model pass doubles='f32' (--doubles f32 in the shell)",
            )
    check_sizes(graph)


def check_sizes(graph: Graph) -> None:
    for node in graph:
        if node.layout.size >= INDEX_LIMIT:
            raise node_error(
                node.id,
                f"its tensor {node.layout.shape} is too large: kernels address fewer than {INDEX_LIMIT:,} "
                "values; use a smaller batch",
            )


def check_schedule(schedule: Schedule, device: DeviceDescription) -> None:
    for step in schedule.steps:
        if len(step.arguments) > device.max_pointers and device.engine != EngineType.gles:
            raise node_error(
                step.node,
                f"its kernel takes {len(step.arguments)} tensors, where {device.name} allows "
                f"{device.max_pointers}; split it into nodes with fewer inputs",
            )
        # By its place, the scratch of a launch that is left out has no size.
        places = zip(step.launch.tensors, step.arguments, strict=False)
        for count in {
            x.nbytes // tensor.dtype.itemsize for tensor, x in places if not isinstance(x, Scalar | Sizes)
        }:
            if count >= INDEX_LIMIT:
                raise node_error(
                    step.node, f"its kernel's working copy has over {INDEX_LIMIT:,} values; {_FIX}"
                )
    owners = {
        place: step.node
        for step in schedule.steps
        for place in step.arguments
        if not isinstance(place, Scalar | Sizes)
    }
    if not owners:
        return
    by_size = {
        place.nbytes: place for place in sorted(owners, key=lambda place: -typical(place.nbytes))[::-1]
    }
    for nbytes, place in reversed(by_size.items()):
        if nbytes > device.max_allocation:
            raise node_error(owners[place], _too_large("its kernel's working copy", nbytes, device))
    largest = next(reversed(by_size.values()))
    total = schedule.nbytes
    if total > device.global_memory:
        raise node_error(
            owners[largest],
            f"it has the largest tensor of a network that is too large: {total:,} bytes, "
            f"where {device.name} has {device.global_memory:,}; {_FIX}",
        )


def _too_large(what: str, nbytes: int, device: DeviceDescription) -> str:
    return (
        f"{what} is too large: {nbytes:,} bytes, where {device.name} allows {device.max_allocation:,}; {_FIX}"
    )
