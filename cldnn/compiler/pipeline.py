"""The order of the passes."""

from collections.abc import Sequence

from cldnn.compiler import formats, limits, selection, validation
from cldnn.compiler.affine_folding import fold_affines
from cldnn.compiler.constant_folding import fold_constants
from cldnn.compiler.dead_nodes import remove_dead_nodes
from cldnn.compiler.feature_scales import lower_feature_scales
from cldnn.compiler.fusion import fuse_epilogues
from cldnn.compiler.graph import Graph
from cldnn.compiler.integer_products import lower_products
from cldnn.compiler.joins import extend_joins
from cldnn.compiler.outputs import copy_source_outputs
from cldnn.compiler.precision import narrow_to_f16
from cldnn.compiler.quantized_reads import reshape_integers, skip_dequantizers, store_unsigned
from cldnn.compiler.schedule import Schedule, make_schedule
from cldnn.compiler.updates import order_updates
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.options import BuildOptions, Precision
from cldnn.primitives.errors import raise_all
from cldnn.primitives.layout import Format
from cldnn.primitives.primitive import Primitive


def checked_graph(primitives: Sequence[Primitive], options: BuildOptions) -> Graph:
    """The graph as the user wrote it, less its dead nodes. The reference engine runs this one."""
    return trimmed(validation.build_graph(primitives, options.outputs))


def trimmed(graph: Graph) -> Graph:
    return copy_source_outputs(remove_dead_nodes(graph))


def compile_graph(graph: Graph, options: BuildOptions, device: DeviceDescription) -> Schedule:
    # Before fusion, so that whether a topology builds does not depend on what happens to fuse.
    raise_all(list(validation.missing_implementations(graph.nodes)))
    if options.optimize:
        graph = store_unsigned(remove_dead_nodes(reshape_integers(skip_dequantizers(graph))))
    graph = lower_feature_scales(lower_products(graph))
    if options.optimize:
        graph = remove_dead_nodes(fold_affines(fold_constants(extend_joins(graph))))
    if options.precision == Precision.f16:
        graph = narrow_to_f16(graph)
    if options.optimize:
        graph = order_updates(fuse_epilogues(graph))
    limits.check_tensors(graph, device)

    kernels = options.kernels or {}
    if options.optimize and options.format is None:
        graph = formats.choose_formats(graph, device, selection.hosted(graph, kernels))
    else:
        graph = formats.impose_format(graph, Format(options.format) if options.format else None)
    graph = formats.insert_reorders(graph)

    schedule = make_schedule(graph, selection.choose_kernels(graph, device, kernels), device)
    limits.check_schedule(schedule, device)
    return schedule
