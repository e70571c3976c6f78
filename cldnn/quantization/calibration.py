"""Calibration: runs the float network on the user's batches, and quantises it to the observed ranges."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy

from numpy.typing import ArrayLike

from cldnn.engine import Engine, engine_of
from cldnn.network import compile
from cldnn.primitives.core.errors import Error, blaming
from cldnn.primitives.core.primitive import NodeId
from cldnn.quantization.balancing import balanced
from cldnn.quantization.float_graph import FloatGraph
from cldnn.quantization.layers import layers_of
from cldnn.quantization.rewriting import Quantizer
from cldnn.quantization.statistics import Statistics
from cldnn.topology import Topology, checked_topology


def quantize(
    topology: Topology, batches: Iterable[Mapping[str, ArrayLike]], device: Engine | str | None = None
) -> Topology:
    """A topology with the same inputs and outputs, whose layers compute in 8 bits.

    Each batch is what `Network.run` takes. They should look like the data that the network will see.
    They may differ in their named sizes, which the result keeps.
    """
    if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
        raise Error("batches takes a list of dicts from input id to array; put a single batch in a list")
    # They are run twice, and a loader may fill one array again and again.
    kept = [deepcopy(batch) for batch in batches]
    if not kept:
        raise Error("there are no calibration batches; give at least one")
    topology, engine = checked_topology(topology), engine_of(device)
    floats = FloatGraph(topology, kept, engine._backend.description)

    def observed(quantizer: Quantizer) -> dict[NodeId, Statistics]:
        return _observe(floats.topology_of(quantizer.floats()), quantizer, kept, engine)

    with floats.sizes_known():
        # Any other tensor may have a named size for its number of features.
        inputs = {layer.input for layer in layers_of(floats.graph).values()}
        peaks = {id: seen.peaks for id, seen in observed(Quantizer(floats.graph)).items() if id in inputs}
        quantizer = Quantizer(balanced(floats.graph, peaks))
        return floats.topology_of(quantizer.quantized(observed(quantizer)))


def _observe(
    floats: Topology,
    quantizer: Quantizer,
    batches: Sequence[Mapping[str, ArrayLike]],
    engine: Engine,
) -> dict[NodeId, Statistics]:
    statistics = {id: Statistics() for id in reversed(quantizer.observed.values())}
    if not statistics:
        raise Error(
            "there is nothing to quantise: no float Convolution or FullyConnected has constant weights; "
            "quantise a model of matrix products, such as a transformer, with ONNX Runtime's tools"
        )
    network = compile(floats, engine, outputs=list(statistics))
    for batch in batches:
        for id, values in network.run(batch).items():
            with blaming(id):
                statistics[id].add(values)
    return statistics
