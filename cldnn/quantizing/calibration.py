"""Runs the float network on the user's batches, and quantises it to the ranges that it showed."""

from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from cldnn.engine import Engine
from cldnn.network import compile
from cldnn.primitives.errors import Error, blaming
from cldnn.quantizing.histogram import Histogram
from cldnn.quantizing.rewriting import Rewriting
from cldnn.topology import Topology, primitives_of


def quantize(
    topology: Topology, batches: Iterable[Mapping[str, ArrayLike]], device: Engine | str | None = None
) -> Topology:
    """A topology with the same inputs and outputs, whose layers compute in 8 bits.

    Each batch is what `Network.run` takes. They should look like the data that the network will see.
    """
    if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
        raise Error("batches takes a list of dicts from input id to array; put a single batch in a list")
    rewriting = Rewriting(primitives_of(topology), None)
    histograms = {id: Histogram() for id in rewriting.observed.values()}
    if not histograms:
        raise Error(
            "there is nothing to quantise: no float Convolution or FullyConnected has constant weights"
        )
    network = compile(Topology(*rewriting.floats()), device, outputs=list(histograms))
    count = 0
    for batch in batches:
        count += 1
        for id, values in reversed(network.run(batch).items()):
            with blaming(id):
                histograms[id].add(values)
    if not count:
        raise Error("there are no calibration batches; give at least one")
    return Topology(*rewriting.quantized({id: seen.quantization() for id, seen in histograms.items()}))
