"""Calibration: runs the float network on the user's batches, and quantises it to the observed ranges."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from numpy.typing import ArrayLike

from cldnn.engine import Engine
from cldnn.frontend.hand_built import HandBuilt
from cldnn.frontend.template import Instance, named_sizes
from cldnn.network import compile
from cldnn.primitives.core.errors import Error, blaming
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.shape_env import ShapeEnv
from cldnn.quantization.balancing import balanced
from cldnn.quantization.rewriting import Quantizer, for_inference
from cldnn.quantization.statistics import Statistics
from cldnn.runtime.input_checks import declared_inputs, settled_shapes
from cldnn.topology import Topology, checked_topology


def quantize(
    topology: Topology, batches: Iterable[Mapping[str, ArrayLike]], device: Engine | str | None = None
) -> Topology:
    """A topology with the same inputs and outputs, whose layers compute in 8 bits.

    Each batch is what `Network.run` takes. They should look like the data that the network will see.
    A hand-built topology keeps its named sizes. An ONNX model's become those of the first batch.
    """
    if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
        raise Error("batches takes a list of dicts from input id to array; put a single batch in a list")
    # They are run twice, and a loader may fill one array again and again.
    kept = [deepcopy(batch) for batch in batches]
    if not kept:
        raise Error("there are no calibration batches; give at least one")
    template = checked_topology(topology)._template()
    if instance := topology._instance():
        return _quantized(instance, kept, device)
    given = {id: array.shape for id, array in declared_inputs(kept[0], template.inputs).items()}
    shapes = settled_shapes(given, template.inputs)
    instance = template.instance(shapes).static("quantise")
    if isinstance(template, HandBuilt):
        sizes = named_sizes(template.inputs, shapes)
        env = ShapeEnv(sizes, sizes)
        try:
            with env.active():
                return _quantized(replace(instance, primitives=template.added), kept, device, env)
        except Error:
            if not env.demanded:
                raise
    return _quantized(instance, kept, device)


def _quantized(
    instance: Instance,
    batches: Sequence[Mapping[str, ArrayLike]],
    device: Engine | str | None,
    env: ShapeEnv | None = None,
) -> Topology:
    graph = for_inference(instance)

    def topology_of(primitives: Sequence[Primitive]) -> Topology:
        return Topology._on(HandBuilt(primitives, list(graph.outputs), env.guards if env else ()))

    def observed(quantizer: Quantizer) -> dict[NodeId, Statistics]:
        return _observe(topology_of(quantizer.floats()), quantizer, batches, device)

    peaks = {id: seen.peaks for id, seen in observed(Quantizer(graph)).items()}
    quantizer = Quantizer(balanced(graph, peaks))
    return topology_of(quantizer.quantized(observed(quantizer)))


def _observe(
    floats: Topology,
    quantizer: Quantizer,
    batches: Sequence[Mapping[str, ArrayLike]],
    device: Engine | str | None,
) -> dict[NodeId, Statistics]:
    statistics = {id: Statistics() for id in reversed(quantizer.observed.values())}
    if not statistics:
        raise Error(
            "there is nothing to quantise: no float Convolution or FullyConnected has constant weights"
        )
    network = compile(floats, device, outputs=list(statistics))
    for batch in batches:
        for id, values in network.run(batch).items():
            with blaming(id):
                statistics[id].add(values)
    return statistics
