"""The operators that ONNX Runtime's optimiser, quantisers and model builder write."""

from cldnn.onnx.rules.microsoft import attention, dynamic, fused, grouped_query, norms, qlinear, weights

__all__ = ["attention", "dynamic", "fused", "grouped_query", "norms", "qlinear", "weights"]
