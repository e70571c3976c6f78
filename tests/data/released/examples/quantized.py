"""Quantises a small network to 8 bits, and compares it with the original. It needs no download."""

import numpy as np

import cldnn
from cldnn import primitives as p

random = np.random.default_rng(0)
SHAPE = (4, 3, 32, 32)

floats = cldnn.Topology(
    p.InputLayout("image", cldnn.Layout("f32", "bfyx", SHAPE)),
    p.Data("filters", random.normal(0, 0.2, (32, 3, 3, 3))),
    p.Convolution("conv", "image", "filters", padding=1),
    p.Activation("relu", "conv", "relu"),
    p.Pooling("pool", "relu", "max", size=4),
    p.Data("weights", random.normal(0, 0.02, (64, 32 * 8 * 8))),
    p.FullyConnected("logits", "pool", "weights"),
)

# Calibration finds the range of each tensor, so the batches should look like the real data.
quantized = cldnn.quantize(floats, [{"image": random.normal(size=SHAPE)} for _ in range(4)])

unseen = {"image": random.normal(size=SHAPE)}
logits = {}
for name, topology in {"f32": floats, "8 bits": quantized}.items():
    network = cldnn.compile(topology)
    logits[name] = network.run(unseen)["logits"]
    print(f"{name}: {network.program.device_bytes:,} bytes on the device")
    for node in network.program.nodes.values():
        print(f"  {node.id:12} {node.kernel or '':22} {node.layout}")

correlation = np.corrcoef([values.ravel() for values in logits.values()])[0, 1]
print(f"The logits correlate at {correlation:.4f}")
