"""Chooses each node's kernel: the selector's best, a tuning run's winner, or the one that the user forces."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cldnn.compiler.graph import Graph
from cldnn.compiler.lowering import LoweredNode, in_place, lower
from cldnn.compiler.passes import loops
from cldnn.compiler.size_classes import guard_size_class
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.dispatch import Span, with_alternatives
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.records import Tuning
from cldnn.kernel_selector.transforms.slices import over_whole_tensor
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.core.errors import no_such, node_error
from cldnn.primitives.core.loop_parts import Carried
from cldnn.primitives.core.primitive import NodeId


@dataclass(frozen=True)
class KernelChoice:
    """A lowered node, the ranking of its kernels, and the variants that were chosen."""

    lowered: LoweredNode
    ranking: selector.Ranking
    variants: tuple[Variant, ...]
    """One for each problem; or none, if the node is only a view of its input's memory."""
    is_tuned: bool = False

    @property
    def kernel(self) -> str | None:
        return self.variants[0].candidate.name if self.variants else None


def forced_kernels(graph: Graph, kernels: Mapping[str, str]) -> dict[NodeId, str]:
    """The kernels that the user forces, keyed by the node that each named primitive was fused into."""
    forced: dict[NodeId, str] = {}
    for node in graph:
        wanted = {id: kernels[id] for id in node.members if id in kernels}
        if any(kernel != forced.setdefault(node.id, kernel) for kernel in wanted.values()):
            raise node_error(node.id, f"{wanted} are fused into one kernel; force one, or set optimize=False")
    return forced


def choose_kernels(
    graph: Graph, device: DeviceDescription, kernels: Mapping[str, str], tuning: Tuning | None
) -> dict[NodeId, KernelChoice]:
    """Chooses for every node that computes something. It also decides on views and in-place maps."""
    running = {member for node in graph if not node.is_source for member in node.members}
    for id in kernels.keys() - running:
        raise no_such("node that runs a kernel named", id, sorted(running))
    forced = forced_kernels(graph, kernels)
    span, choices = guard_size_class(graph, device), {}
    # Users can overwrite these, so an output must not be a view of one. Nothing views what is updated.
    exposed = {node.id for node in graph if node.is_source or node.has_effect}
    spare: set[NodeId] = set()  # Buffers that one node reads, and nothing else sees.
    nests, carried_on = loops.nests_of(graph), loops.carried_on(graph)
    carried: set[NodeId] = set()  # What a loop overwrites at the end of a step, and the views of that.
    for node in graph:
        if node.is_source or node.id in graph.companions:
            continue
        lowered = lower(node, graph)
        could_change = lowered.copied in (exposed if node.id in graph.output_nodes else graph.updated)
        if isinstance(node.primitive, Carried):
            carried.add(node.id)
        needs_own = node.id in carried or (node.id in carried_on and lowered.copied in carried)
        if lowered.copied and not (could_change or needs_own):
            ranking = selector.Ranking({}, {})
            if lowered.copied in exposed:
                exposed.add(node.id)
            if lowered.copied in carried:
                carried.add(node.id)
        else:
            lowered = _with_slices_joined(in_place(node, graph, lowered, spare), device)
            ranking = selector.rank(lowered.problems, device)
        kernel = forced.get(node.id, next(iter(ranking.seconds), None))
        if kernel is not None and kernel not in ranking.seconds:
            reason = ranking.refusals.get(kernel, f"no kernel of that name serves this {node.primitive.kind}")
            fix = f"use one of {list(ranking.seconds)}" if ranking.seconds else "this node needs no kernel"
            named = ", fused with ".join(map(repr, node.members[:2]))
            raise node_error(node.id, f"the kernel {kernel!r} does not apply to {named}: {reason}; {fix}")
        problems = lowered.problems if kernel else ()
        chosen = [_variant(p, str(kernel), node.id in forced, device, span, tuning) for p in problems]
        variants, is_tuned = tuple(variant for variant, _ in chosen), any(tuned for _, tuned in chosen)
        choices[node.id] = KernelChoice(lowered, ranking, variants, is_tuned)
        is_read_once = graph.is_private(node.id) and all(
            nests[reader] == nests[node.id] for reader in graph.dag.succ[node.id]
        )
        if is_read_once and not node.has_effect and (kernel is not None or lowered.copied in spare):
            spare.add(node.id)
    return choices


def _with_slices_joined(lowered: LoweredNode, device: DeviceDescription) -> LoweredNode:
    if device.is_cpu or (whole := over_whole_tensor(lowered.problems)) is None:
        return lowered
    if len(whole.tensors) > device.fused_pointers:
        return lowered
    problems = min(lowered.problems, (whole,), key=lambda own: selector.rank(own, device).least_seconds)
    return replace(lowered, problems=problems)


def _variant(
    problem: Problem,
    kernel: str,
    is_forced: bool,
    device: DeviceDescription,
    span: Span,
    tuning: Tuning | None,
) -> tuple[Variant, bool]:
    """And whether it comes from the tuning file."""
    tuning = None if is_forced else tuning
    if tuning and (winner := tuning.variant(problem, device)):
        return winner, True
    ranked = with_alternatives(selector.best_variant(problem, kernel, device), span, is_forced)
    borrowed = tuning.borrowed(ranked) if tuning else None
    return borrowed or ranked, borrowed is not None
