"""Random matrices in GGUF's types, with the `gguf` library as the oracle for their values."""

import gguf
import numpy as np

QUANTIZED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]
TYPES = ["F32", "F16", "BF16", *QUANTIZED]
_HALVES = {"Q4_K": slice(0, 4), "Q5_K": slice(0, 4), "Q6_K": slice(208, 210)}
"""Where the types that the library cannot write have their f16 factors."""


def random_blocks(rng, type, rows, columns, spread=1.0):
    """The bytes of each row, and the values that they stand for."""
    kind = gguf.GGMLQuantizationType[type]
    if type in _HALVES:
        blocks = rng.integers(0, 256, (rows * columns // 256, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        factors = blocks[:, _HALVES[type]].view(np.float16)
        factors[:] = (
            rng.uniform(0.5, 1, factors.shape) * spread / {"Q4_K": 300, "Q5_K": 600, "Q6_K": 1400}[type]
        )
        factors[:, 1:] *= 8 if type == "Q4_K" else 16  # The offsets then about centre the values.
    else:
        blocks = gguf.quantize(rng.normal(0, spread, (rows, columns)).astype(np.float32), kind)
    stored = blocks.view(np.uint8).reshape(rows, -1)
    return stored, gguf.dequantize(stored, kind).astype(np.float64)
