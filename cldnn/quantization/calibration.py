"""Calibration: runs the float network on the user's batches, and quantises it to the observed ranges."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy

from numpy.typing import ArrayLike

from cldnn.engine import Engine
from cldnn.frontend.hand_built import HandBuilt
from cldnn.frontend.template import Instance, Template
from cldnn.network import compile
from cldnn.primitives.core.errors import Error, blaming
from cldnn.primitives.core.primitive import NodeId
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
    A model's dynamic sizes become those of the first batch.
    """
    if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
        raise Error("batches takes a list of dicts from input id to array; put a single batch in a list")
    # They are run twice, and a loader may fill one array again and again.
    kept = [deepcopy(batch) for batch in batches]
    if not kept:
        raise Error("there are no calibration batches; give at least one")
    graph = for_inference(
        checked_topology(topology)._instance() or _specialised(topology._template(), kept[0])
    )
    peaks = {id: seen.peaks for id, seen in _observe(Quantizer(graph), kept, device).items()}
    quantizer = Quantizer(balanced(graph, peaks))
    return Topology._on(
        HandBuilt(quantizer.quantized(_observe(quantizer, kept, device)), list(graph.outputs))
    )


def _specialised(template: Template, batch: Mapping[str, ArrayLike]) -> Instance:
    given = {id: array.shape for id, array in declared_inputs(batch, template.inputs).items()}
    return template.instance(settled_shapes(given, template.inputs)).static("quantise")


def _observe(
    quantizer: Quantizer, batches: Sequence[Mapping[str, ArrayLike]], device: Engine | str | None
) -> dict[NodeId, Statistics]:
    statistics = {id: Statistics() for id in reversed(quantizer.observed.values())}
    if not statistics:
        raise Error(
            "there is nothing to quantise: no float Convolution or FullyConnected has constant weights"
        )
    network = compile(Topology(*quantizer.floats()), device, outputs=list(statistics))
    for batch in batches:
        for id, values in network.run(batch).items():
            with blaming(id):
                statistics[id].add(values)
    return statistics
