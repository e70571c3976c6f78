"""Compares a compiled network, node by node, with the reference engine."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.compiler.graph import Graph
from cldnn.jit.shape_cache import Loaded
from cldnn.jit.specialiser import Specialiser
from cldnn.network import Network
from cldnn.primitives.core.dtypes import ALL_FLOATS, LARGEST_F16, SMALL_INTEGERS, Array, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.shape_env import at_sizes, with_sizes
from cldnn.primitives.core.sources import COUNTERS
from cldnn.primitives.core.storing import decoded, stored_as
from cldnn.runtime.executor import Executor

TOLERANCES = {Precision.f32: 1e-4, Precision.tf32: 5e-3, Precision.f16: 2e-2, Precision.bf16: 1e-1}


@dataclass(frozen=True)
class Finding:
    node: NodeId
    error: float | None
    """The largest difference, over the largest expected value; None if it is not finite."""
    fault: str | None


@dataclass(frozen=True)
class Verdict:
    nodes: list[Finding]
    """Each is judged on the inputs that the device gave it, so a fault does not spread to later ones."""
    outputs: list[Finding]
    """Those of the real run, against a run of the reference engine alone."""

    @property
    def first_fault(self) -> Finding | None:
        return next((finding for finding in (*self.nodes, *self.outputs) if finding.fault), None)


def verify(network: Network, tolerance: float | None) -> Verdict:
    """Of a network without updates that has just run. The kernels are those of a real run.

    Each region is judged on the inputs that it last had.
    """
    program = network.program
    if not program._has_kernels:
        raise Error("the reference engine is what others are compared with; choose an OpenCL device")
    executors = [loaded.executor for loaded in network._executed]
    graphs = [_stated_graph(program._specialiser, loaded) for loaded in network._executed]
    if tolerance is None:
        dtypes = {layout.dtype for graph in graphs for layout in graph.layouts.values()}
        declared = (precision for precision in Precision if precision.narrow_type in dtypes)
        tolerance = max(TOLERANCES[x] for x in (Precision(program._specialiser.options.precision), *declared))
    # All are read first, since running one region again may overwrite what another has borrowed.
    inputs = [
        {id: executor.read(id) for id, input in executor.executable.inputs.items() if input.is_read}
        | {id: network._state.read(id) for id in COUNTERS}
        for executor in executors
    ]
    verdicts = [_verified(*region, tolerance) for region in zip(executors, graphs, inputs, strict=True)]
    return Verdict([x for own in verdicts for x in own.nodes], [x for own in verdicts for x in own.outputs])


def _stated_graph(specialiser: Specialiser, loaded: Loaded) -> Graph:
    """It is imported for the executable's named sizes, since fixed ones could give other nodes and ids."""
    case, pattern = loaded.case, loaded.compiled.domain.pattern
    return at_sizes(
        loaded.sizes, lambda names: specialiser.graph(case._replace(numbers=with_sizes(pattern, names)))
    )


def _verified(executor: Executor, stated: Graph, given: Mapping[NodeId, Array], tolerance: float) -> Verdict:
    for id, array in given.items():
        if id not in COUNTERS:
            executor.set_input(id, array)
    executor.execute()
    outputs = executor.executable.outputs
    results = {id: executor.read(id) for id in outputs.values()}
    found = {
        id: decoded(executor.read(id), executor.layout(id))
        for id in executor.node_by_node()
        if id in stated and stated[id].layout.shape == executor.layout(id).shape
    }

    def finding(name: str, id: NodeId, actual: Array, expected: Array, allowed: float) -> Finding:
        return _compared(name, actual, decoded(expected, stated[name].layout), executor.layout(id), allowed)

    guided = _reference(stated, given, found)
    nodes = [finding(id, id, found[id], guided[id], tolerance) for id in found]
    # A tie that rounds the other way is no fault, and later layers can magnify it without limit.
    is_quantised = any(executor.layout(id).dtype in SMALL_INTEGERS for id in found)
    alone, allowed = _reference(stated, given, {}), np.inf if is_quantised else tolerance
    ends = [
        finding(name, id, decoded(results[id], executor.layout(id)), alone[stated.outputs[name]], allowed)
        for name, id in outputs.items()
        if results[id].size
    ]
    return Verdict(nodes, ends)


def _reference(
    graph: Graph, inputs: Mapping[NodeId, Array], guides: Mapping[NodeId, Array]
) -> dict[NodeId, Array]:
    """Each node's value. Its readers are given its guide instead, if it has one."""
    values = {node.id: node.values for node in graph if node.has_values} | dict(inputs)
    computed = dict(values)
    for node in graph:
        if not (node.is_source or node.layout.size):
            values[node.id] = computed[node.id] = np.empty(node.layout.shape, node.layout.dtype.numpy)
        elif not node.is_source:
            computed |= node.primitive.reference(values, graph.layouts)
            with np.errstate(all="ignore"):
                values[node.id] = (
                    stored_as(guides[node.id], node.layout) if node.id in guides else computed[node.id]
                )
    return computed


def _compared(id: NodeId, actual: Array, expected: Array, layout: Layout, tolerance: float) -> Finding:
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    is_finite = np.isfinite(expected)
    largest = float(np.abs(expected[is_finite]).max(initial=0))
    if layout.dtype == DType.f16 and largest > LARGEST_F16 and not np.isfinite(actual[is_finite]).all():
        return Finding(id, None, f"it overflows in f16: its values reach {largest:.3g}; use f32")
    if not (
        np.isfinite(actual[is_finite]).all()
        and np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True)
    ):
        return Finding(id, None, "it differs in where it has NaN or infinity")
    difference = float(np.abs(actual[is_finite] - expected[is_finite]).max(initial=0))
    allowed = tolerance * (largest or 1) if layout.dtype in ALL_FLOATS or tolerance == np.inf else 0
    if layout.dtype in SMALL_INTEGERS:
        allowed += 1.01 * float(np.max(layout.quantization.scale if layout.quantization else 1))
    fault = (
        None if difference <= allowed else f"it differs by {difference:.3g}, where values reach {largest:.3g}"
    )
    return Finding(id, difference / (largest or 1), fault)
