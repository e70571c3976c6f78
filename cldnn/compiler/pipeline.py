"""The order of the passes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from cldnn.compiler import limits, selection, validation
from cldnn.compiler.dump import Dump
from cldnn.compiler.graph import Graph
from cldnn.compiler.lowering import lower
from cldnn.compiler.passes import formats
from cldnn.compiler.passes.affine_folding import fold_affines
from cldnn.compiler.passes.attention import fuse_attention
from cldnn.compiler.passes.concatenation_reuse import reuse_concatenations
from cldnn.compiler.passes.constant_folding import fold_constants
from cldnn.compiler.passes.dead_nodes import remove_dead_nodes
from cldnn.compiler.passes.encoded_weights import encode_integers, lay_out_encoded
from cldnn.compiler.passes.feature_scales import lower_feature_scales
from cldnn.compiler.passes.fusion import fuse_epilogues, hoist_activations
from cldnn.compiler.passes.group_norms import fuse_group_norms
from cldnn.compiler.passes.groups import join_groups
from cldnn.compiler.passes.horizontal_fusion import fuse_horizontally
from cldnn.compiler.passes.inlining import inline_producers
from cldnn.compiler.passes.integer_products import lower_products
from cldnn.compiler.passes.loops import open_loops, order_loops
from cldnn.compiler.passes.masks import unfold_masks
from cldnn.compiler.passes.moves import merge_moves
from cldnn.compiler.passes.outputs import copy_source_outputs
from cldnn.compiler.passes.pairing import pair_layers
from cldnn.compiler.passes.precision import apply_precision
from cldnn.compiler.passes.quantized_reads import reshape_integers, skip_dequantizers, store_unsigned
from cldnn.compiler.passes.siblings import join_siblings
from cldnn.compiler.passes.transposes import cancel_transposes
from cldnn.compiler.passes.updates import order_updates
from cldnn.compiler.passes.variances import shift_variances
from cldnn.compiler.passes.weight_copies import copy_weights
from cldnn.compiler.schedule import Schedule, make_schedule
from cldnn.kernel_selector import memo
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.records import Tuning, network_key
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import raise_all
from cldnn.primitives.core.layout import Format
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import actual, typical

_CHAINED_LAUNCHES = range(4, 513)
"""Fewer would gain next to nothing, and the chains of more would take minutes to build."""
_SLOW_HOST = 1.5
"""How much longer than usual a launch takes on a host that is busy, or has just woken."""


def checked_graph(primitives: Sequence[Primitive], options: BuildOptions) -> Graph:
    """The graph as the user wrote it, less its dead nodes. The reference engine runs this one."""
    return trimmed(validation.build_graph(primitives, options.outputs, unrolls=False))


def trimmed(graph: Graph) -> Graph:
    return copy_source_outputs(remove_dead_nodes(graph))


def compile_graph(
    graph: Graph, options: BuildOptions, device: DeviceDescription, tuning: Tuning | None = None
) -> Schedule:
    dump = Dump(options.dump_dir)
    schedule = scheduled(simplified(graph, options, device, dump), options, device, tuning)
    memo.forget()
    dump.schedule(schedule)
    return schedule


def simplified(graph: Graph, options: BuildOptions, device: DeviceDescription, dump: Dump) -> Graph:
    """The part of compiling that comes before formats and kernels."""
    graph = open_loops(graph.forked())
    # Before fusion, so that whether a topology builds does not depend on what happens to fuse.
    raise_all(list(validation.missing_implementations(graph.nodes, device.engine)))
    dump.graph("validate", graph)
    graph, optimize = (
        replace(graph, precision=Precision(options.precision), engine=device.engine),
        options.optimize,
    )
    for step, is_wanted in (
        (skip_dequantizers, optimize),
        (reshape_integers, optimize),
        (remove_dead_nodes, optimize),
        (store_unsigned, optimize),
        (lower_products, True),
        (encode_integers, optimize),
        (remove_dead_nodes, optimize),
        (lower_feature_scales, True),
        (partial(lay_out_encoded, device=device), True),
        (reuse_concatenations, optimize),
        (fold_constants, optimize),
        (fold_affines, optimize),
        (partial(join_groups, device=device), optimize),
        (fuse_group_norms, optimize),
        (partial(fuse_attention, untouched=options.kernels or {}, device=device), optimize),
        (unfold_masks, optimize),
        (partial(join_siblings, untouched=options.kernels or {}), optimize),
        (cancel_transposes, optimize),
        (remove_dead_nodes, optimize),
        (merge_moves, optimize),
        (remove_dead_nodes, optimize),
        (apply_precision, options.precision != Precision.f32),
        (shift_variances, optimize and _shares_launches(graph, device)),
        (partial(fuse_epilogues, pointers=device.fused_pointers), optimize),
        # A value that is read twice, as in x * f(x), has one reader once those have fused.
        (partial(fuse_epilogues, pointers=device.fused_pointers), optimize),
        (hoist_activations, optimize),
        (order_updates, optimize),
    ):
        if is_wanted:
            graph = step(graph)
            dump.graph((step.func if isinstance(step, partial) else step).__name__, graph)
    return graph


def scheduled(
    graph: Graph, options: BuildOptions, device: DeviceDescription, tuning: Tuning | None = None
) -> Schedule:
    limits.check_tensors(graph, device)
    graph, kernels = graph.forked(), options.kernels or {}
    format = Format(options.format) if options.format else None
    if chooses_formats(options) and tuning:
        format = tuning.format(key_of(graph))
    if chooses_formats(options) and format is None:
        graph = formats.choose_formats(graph, device, selection.forced_kernels(graph, kernels))
    else:
        graph = formats.impose_format(graph, format)
    graph = formats.insert_reorders(graph)
    if options.optimize and device.is_cpu:
        graph = pair_layers(graph, device, kernels)
    if options.optimize and graph.trains and device.tensor_cores:
        graph = copy_weights(graph, device, kernels)
    if options.optimize:
        graph = inline_producers(graph, device, kernels)
    graph = order_loops(graph)
    if options.optimize and _shares_launches(graph, device):
        graph = fuse_horizontally(graph, device, kernels)

    return schedule_of(graph, selection.choose_kernels(graph, device, kernels, tuning), options, device)


def _shares_launches(graph: Graph, device: DeviceDescription) -> bool:
    """A training step has hundreds of small sums and updates, and on a GPU each launch counts."""
    return graph.trains and not device.is_cpu


def schedule_of(
    graph: Graph,
    choices: Mapping[NodeId, selection.KernelChoice],
    options: BuildOptions,
    device: DeviceDescription,
) -> Schedule:
    schedule = make_schedule(graph, choices)
    limits.check_schedule(schedule, device)
    return replace(schedule, wants_chains=_wants_chains(schedule, options, device))


def _wants_chains(schedule: Schedule, options: BuildOptions, device: DeviceDescription) -> bool:
    """Where the device takes PTX, and would finish its kernels about as fast as the host launches them."""
    runs = [typical(schedule.runs[step.node]) for step in schedule.steps if actual(step.launch.condition)]
    return (
        bool(device.tensor_cores)
        and not any(variant.device.avoids_ptx for _, variant in schedule.variants)
        and options.optimize
        and not (options.profiling or schedule.graph.is_region)
        and len(runs) in _CHAINED_LAUNCHES
        and schedule.estimate < _SLOW_HOST * device.launch_seconds * sum(runs)
    )


def chooses_formats(options: BuildOptions) -> bool:
    return options.optimize and options.format is None


def key_of(graph: Graph) -> str:
    """What a tuning file knows a simplified graph by."""
    return network_key(p for node in graph if not node.is_source for p in lower(node, graph).problems)
